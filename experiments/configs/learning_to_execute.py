"""Learning to Execute (Santoro et al. 2018, section 4.1).

The model reads a program one character at a time, and writes its result.
--config.task chooses the programs, and with them the preset's length:

  addition  (417+265)+908                    copy     40720 -> 40720
  control   x=(52if17<40else93)for[3]x+=81   reverse  40720 -> 02704
  program   those, with - and * too          double   40720 -> 4072040720

Presets:
  laptop  SOAP, for two CPU cores. The model size and the schedule depend on the task.
  smoke   Literals of 2 digits: checks the installation in under a minute.
  paper   The paper's hyperparameters, for accelerators.
"""

from ml_collections import ConfigDict

from rmc_jax.config import base_config, schedule, with_preset
from rmc_jax.tasks.cores import core_config
from rmc_jax.tasks.execute.programs import MEMORIZATION

_SOAP: dict[str, object] = {
  "steps_per_dispatch": 20,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 3e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b1": 0.95,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.05,
  "optimizer.clip_norm": 1.0,
  "model.input_scale": 4.0,
  "model.share_core": False,
  "model.readout.width": 128,
  "model.readout.layers": 2,
  "model.readout.skips": 1,
  "model.rmc.gate_style": "unit",
  "model.rmc.num_heads": 2,
  "model.rmc.key_size": 16,
  "model.rmc.forget_bias": 3.0,
  "model.rmc.input_bias": -2.0,
}

# The cores of each size have about as many parameters as one another.
_SMALL: dict[str, object] = {
  "model.rmc.mem_slots": 2,
  "model.rmc.head_size": 32,
  "model.lstm.features": 46,
  "model.entnet.features": 152,
  "model.dnc.features": 64,
  "model.dnc.memory_rows": 12,
  "model.dnc.memory_width": 16,
  "model.dnc.read_heads": 2,
  "model.dnc.controller_features": 32,
}
_LARGE: dict[str, object] = {
  "curriculum.name": "sparse",
  "curriculum.threshold": 0.9,
  "curriculum.patience": 500,
  "model.rmc.mem_slots": 1,
  "model.rmc.head_size": 64,
  "model.lstm.features": 91,
  "model.entnet.features": 304,
  "model.dnc.features": 128,
  "model.dnc.memory_rows": 16,
  "model.dnc.memory_width": 32,
  "model.dnc.read_heads": 2,
  "model.dnc.controller_features": 57,
}
# For the tasks that multiply.
_DEEP = _LARGE | {
  "curriculum.patience": 1400,
  "model.rmc.attention_mlp_layers": 4,
  "model.lstm.features": 102,
  "model.entnet.features": 348,
  "model.dnc.controller_features": 70,
  "model.readout.width": 256,
  "model.readout.layers": 3,
  "model.readout.skips": 2,
}


def _make_presets(task: str) -> dict[str, dict[str, object]]:
  if task in MEMORIZATION:
    laptop = _SMALL | schedule(3000, warmup=50, constant=450) | {"eval_every": 500}
  elif task == "addition":
    laptop = _LARGE | schedule(18_000, warmup=100, constant=4400)
  elif task == "control":
    laptop = _DEEP | schedule(30_000, warmup=100, constant=9900)
  else:  # Products keep the accuracy below the threshold, so stages time out.
    laptop = _DEEP | schedule(20_000, warmup=100, constant=7900)
    laptop |= {"curriculum.patience": 900}
  smoke = schedule(600, warmup=50) | {"data.length": 2, "data.nesting": 1}
  controller = "feedforward" if task in MEMORIZATION else "lstm"
  return {
    "laptop": _SOAP | laptop,
    "smoke": _SOAP | _SMALL | smoke | {"eval_every": 200},
    "paper": {"num_steps": 200_000, "model.dnc.controller": controller},
  }


def get_config(preset: str = "laptop", task: str = "addition") -> ConfigDict:
  config = base_config()
  config.task = task
  config.data = ConfigDict()
  config.data.length = 5  # The number of digits in a literal.
  config.data.nesting = 2  # The number of operations in a program.
  config.data.extra_digits = 1  # Results are modulo 10 ** (length + extra_digits).
  config.data.valid_examples = 3200
  config.data.test_examples = 12_800

  config.model = core_config()
  config.model.rmc.update(mem_slots=4, head_size=64, gate_style="memory")
  config.model.lstm.update(features=1024, num_layers=2)
  config.model.readout = ConfigDict({"width": 256, "layers": 4, "skips": 0})
  config.model.input_scale = 1.0  # Multiplies the one-hot inputs.
  config.model.share_core = True  # One set of weights both encodes and decodes.
  config.model.decoder_input = "zeros"  # Or "own" (autoregressive), or "teacher".

  config.curriculum = ConfigDict()
  config.curriculum.name = "mix"  # Or "baseline", "naive", "combined" or "sparse".
  config.curriculum.threshold = 0.95  # The accuracy that ends a stage.
  config.curriculum.window = 50  # The updates over which it is averaged.
  config.curriculum.patience = 3000  # The maximum number of updates in a stage.
  return with_preset(config, _make_presets(task), preset)

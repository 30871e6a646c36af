"""Nth Farthest (Santoro et al. 2018, section 4.1).

The model sees 8 labeled vectors of 16 coordinates, one per step, and must name the
n-th farthest from the one labeled m. Without comparing any, it can score 25%.

Presets:
  laptop      The enhanced core, SOAP and a curriculum, for ten minutes on two cores.
  paper_core  The paper's core, with twice the updates.
  long        The paper's core, with four times as many examples.
  wide        The paper's core on 8 vectors of 32.
  quick       4 vectors of 2, in about a minute.
  smoke       4 points on a line: checks the installation in under a minute.
  paper       The paper's hyperparameters, for accelerators.
"""

from ml_collections import ConfigDict

from rmc_jax.config import schedule, with_preset
from rmc_jax.tasks.ranking import ranking_config

Stages = tuple[tuple[int, int, int, float], ...]


def _make_stages(
  *coordinates: int, first: Stages = ((3, 2, 1, 0.8), (5, 2, 1, 0.75))
) -> Stages:
  """More objects, then more coordinates, then more ranks.

  Averaged over ranks no feature of a vector predicts the answer, so the farthest alone
  is asked until the inputs have their full size.
  """
  return (
    *first,
    *((0, count, 1, 0.72) for count in (*coordinates, 0)),
    (0, 0, 2, 0.65),
    (0, 0, 4, 0.55),
    (0, 0, 0, 0.65),
  )


_PAPER_CORE: dict[str, object] = {
  **schedule(22_000, warmup=150, constant=4000),
  "batch_size": 256,
  "eval_every": 1000,
  "checkpoint_every": 1000,
  "steps_per_dispatch": 25,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 3e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b1": 0.9,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.05,
  "optimizer.clip_norm": 1.0,
  "model.rmc.num_heads": 1,
  "model.rmc.head_size": 64,
  "model.rmc.key_size": 32,
  "model.rmc.gate_style": "memory",
  "model.rmc.forget_bias": 3.0,
  "model.rmc.input_bias": -1.0,
  "model.lstm.features": 114,  # Each baseline has about the RMC's parameters.
  "model.entnet.features": 220,
  "model.dnc.features": 96,
  "model.dnc.memory_rows": 8,
  "model.dnc.memory_width": 32,
  "model.dnc.read_heads": 1,
  "model.dnc.controller_features": 80,
  "model.dnc.controller_layers": 1,
  "model.readout.width": 128,
  "model.readout.skips": 2,
  "model.vector_scale": 3.0,
  "model.code_scale": 1.5,
  "curriculum.stages": _make_stages(2, 4, 8),
  "curriculum.close_calls": 0.15,
}

# The readout compares all slots at once, so the output stays the flattened memory.
_ENHANCED: dict[str, object] = {
  "model.rmc.enhanced": True,
  "model.rmc.output_source": "memory",
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 32,
  "model.rmc.key_size": 16,
  "model.slot_head.features": 32,
  "optimizer.learning_rate": 4e-3,
  # Labels that are introduced together may address the same slot, and leave one unused.
  "curriculum.stages": _make_stages(
    4, 8, first=tuple((objects, 2, 1, 0.8) for objects in (3, 4, 5, 6, 7, 0))
  ),
  "curriculum.window": 25,
  "curriculum.patience": 600,
}

_SMALL = _PAPER_CORE | {
  "batch_size": 128,
  "data.num_vectors": 4,
  "optimizer.learning_rate": 6e-3,
  "optimizer.b1": 0.95,
  "optimizer.weight_decay": 0.1,
  "model.rmc.mem_slots": 2,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 24,
  "model.rmc.key_size": 8,
  "model.rmc.gate_style": "unit",
  "model.rmc.forget_bias": 5.0,
  "model.rmc.input_bias": -3.0,
  "model.lstm.features": 66,
  "model.readout.width": 64,
  "model.code_scale": 3.0,
  "curriculum.patience": 1000,
}

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": _PAPER_CORE | _ENHANCED | schedule(10_000, warmup=150, constant=3850),
  "paper_core": _PAPER_CORE,
  "long": _PAPER_CORE
  | schedule(45_000, warmup=150, constant=6000)
  | {
    "batch_size": 512,
    "log_every": 250,
    "eval_every": 2500,
    "checkpoint_every": 2500,
    "optimizer.learning_rate": 1.8e-3,
    "optimizer.weight_decay": 0.03,
    "data.valid_examples": 12_800,
    "curriculum.close_calls": 0.1,
  },
  "wide": _PAPER_CORE
  | schedule(24_000, warmup=150, constant=5850)
  | {
    "batch_size": 512,
    "data.dimension": 32,
    "model.rmc.key_size": 48,
    "model.vector_scale": 2.1,
    "curriculum.stages": _make_stages(2, 4, 8, 16),
    "curriculum.window": 25,
    "curriculum.patience": 1500,
  },
  "quick": _SMALL | schedule(12_000, warmup=150, constant=2000) | {"data.dimension": 2},
  "smoke": _SMALL | schedule(2500, warmup=50, constant=950) | {"data.dimension": 1},
  "paper": {
    "num_steps": 1_000_000,  # The paper gives hours only.
    "batch_size": 1600,
    "eval_every": 5000,
    "optimizer.learning_rate": 1e-4,
    "model.rmc.num_heads": 8,
    "model.lstm.features": 2048,
    "model.dnc.memory_rows": 8,
    "model.dnc.memory_width": 128,
    "model.dnc.read_heads": 1,
    "model.dnc.controller_features": 128,
  },
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = ranking_config()
  config.data.num_vectors = 8
  config.data.dimension = 16

  config.curriculum = ConfigDict()
  # Each is (objects, coordinates, ranks, accuracy to pass); 0 means all.
  config.curriculum.stages = ()
  config.curriculum.window = 50  # Updates over which accuracy is averaged.
  config.curriculum.patience = 2000  # Updates until a stage advances or reverts.
  # The last stage prefers questions whose answer is within about this many standard
  # deviations of a tie. With 0 all are equally likely, as in validation and test.
  config.curriculum.close_calls = 0.0
  return with_preset(config, _PRESETS, preset)

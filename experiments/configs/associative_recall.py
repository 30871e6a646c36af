"""Associative recall.

Each step stores a value under a key, and queries a key. The model must answer with the
latest value stored under the queried key.

Presets:
  laptop  32 keys, in minutes on two cores.
  quick   8 keys, in under a minute.
  smoke   4 keys: checks the installation.
"""

from ml_collections import ConfigDict

from rmc_jax.config import base_config, schedule, with_preset
from rmc_jax.tasks.cores import core_config

_QUICK: dict[str, object] = {
  **schedule(500, warmup=50, constant=200),
  "batch_size": 32,
  "log_every": 50,
  "eval_every": 250,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 4e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.05,
  "optimizer.clip_norm": 1.0,
  "model.rmc.enhanced": True,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 24,
  "model.rmc.key_size": 16,
  "model.rmc.forget_bias": 2.0,
  "model.rmc.input_bias": -2.0,
}

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": _QUICK
  | schedule(3000, warmup=50, constant=1150)
  | {
    "batch_size": 16,
    "data.num_keys": 32,
    "data.length": 96,
    "optimizer.learning_rate": 6e-3,
    "model.rmc.mem_slots": 32,
    "model.rmc.head_size": 16,
    "model.lstm.features": 30,  # Each baseline has about the RMC's parameters.
    "model.dnc.features": 24,
    "model.dnc.memory_rows": 32,
    "model.dnc.memory_width": 16,
    "model.dnc.read_heads": 1,
    "model.dnc.controller_features": 24,
    "model.dnc.controller_layers": 1,
  },
  "quick": _QUICK,
  "smoke": _QUICK | schedule(200, warmup=20) | {"data.num_keys": 4, "data.length": 12},
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = base_config()
  config.data = ConfigDict()
  config.data.num_keys = 8
  config.data.num_values = 16
  config.data.length = 24  # The test also has sequences ten times as long.
  config.data.valid_examples = 128
  config.data.test_examples = 256

  config.model = core_config()
  config.model.readout = ConfigDict({"width": 64, "layers": 1, "skips": 0})
  config.model.input_scale = 3.0  # Multiplies the one-hot inputs.

  config.curriculum = ConfigDict()
  config.curriculum.initial_keys = 2  # In the first stage. Each stage doubles it.
  config.curriculum.threshold = 0.7  # The accuracy that ends a stage.
  config.curriculum.window = 10  # The updates over which it is averaged.
  config.curriculum.patience = 500  # The most updates that a stage may take.
  return with_preset(config, _PRESETS, preset)

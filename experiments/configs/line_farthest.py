"""Farthest on a line, a small relational task on which a minimal RMC can collapse.

The model sees 6 labeled points on a line, one per step, and then a seventh. It must
name the farthest, second or third farthest from that one. Chance is 1 in 6.

Presets:
  laptop   SOAP, with no curriculum, for two CPU cores.
  minimal  The same, with one head, no gates, and a lower learning rate.
  smoke    Checks the installation in under a minute.
  paper    The paper's hyperparameters for Nth Farthest, for accelerators.
"""

from ml_collections import ConfigDict

from rmc_jax.config import schedule, with_preset
from rmc_jax.tasks.ranking import ranking_config

_LAPTOP: dict[str, object] = {
  **schedule(11_000, warmup=100, constant=900),
  "batch_size": 128,
  "eval_every": 1000,
  "checkpoint_every": 1000,
  "steps_per_dispatch": 50,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 6e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b1": 0.95,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.1,
  "optimizer.clip_norm": 1.0,
  "model.rmc.mem_slots": 2,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 24,
  "model.rmc.key_size": 8,
  # The gates start by retaining the memory, so that new inputs do not overwrite it.
  "model.rmc.forget_bias": 5.0,
  "model.rmc.input_bias": -3.0,
  "model.lstm.features": 66,  # About as many parameters as with the RMC.
  "model.readout.width": 64,
  "model.readout.skips": 2,
  "model.vector_scale": 3.0,
  "model.code_scale": 3.0,
}

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": _LAPTOP,
  "minimal": _LAPTOP
  | {
    "model.rmc.num_heads": 1,
    "model.rmc.head_size": 48,
    "model.rmc.gate_style": "none",
    "optimizer.learning_rate": 1.5e-3,  # At twice this it stays at chance.
  },
  "smoke": _LAPTOP | schedule(1000, warmup=100),
  "paper": {
    "num_steps": 100_000,
    "batch_size": 1600,
    "optimizer.learning_rate": 1e-4,
    "model.rmc.num_heads": 8,
    "model.lstm.features": 2048,
  },
}


def get_config(preset: str = "laptop") -> ConfigDict:
  return with_preset(ranking_config(), _PRESETS, preset)

"""bAbI (Weston et al. 2015): one model for all 20 question answering tasks.

--config.data.path names the archive tasks_1-20_v1-2.tar.gz, or a directory with its
files. Of several sets, en-10k is read. Only the answers supervise the model.

Presets:
  laptop  About 20 minutes on two cores.
  smoke   Task 1 alone: checks the installation in under a minute.
"""

from ml_collections import ConfigDict

from rmc_jax.config import base_config, schedule, with_preset
from rmc_jax.tasks.cores import core_config

_LAPTOP: dict[str, object] = {
  **schedule(18_000, warmup=100, constant=8900),
  "batch_size": 32,
  "eval_every": 1000,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 4e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.1,
  "optimizer.clip_norm": 1.0,
  "model.rmc.enhanced": True,
  "model.rmc.num_read_hops": 2,
  "model.rmc.head_size": 20,
  "model.rmc.key_size": 16,
  "model.rmc.forget_bias": 2.0,
  "model.rmc.input_bias": -2.0,
  "model.lstm.features": 101,  # Each baseline has about the RMC's parameters.
  "model.dnc.features": 80,
  "model.dnc.memory_rows": 16,
  "model.dnc.memory_width": 32,
  "model.dnc.read_heads": 2,
  "model.dnc.controller_features": 64,
  "model.dnc.controller_layers": 1,
}

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": _LAPTOP,
  "smoke": _LAPTOP | schedule(200, warmup=20, constant=100) | {"data.tasks": (1,)},
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = base_config()
  config.data = ConfigDict()
  config.data.path = ""
  config.data.tasks = ()  # Their numbers; () means all.
  config.data.window = 32  # The lines of truncated backpropagation through time.

  config.model = core_config()
  config.model.embedding_size = 64
  config.model.readout = ConfigDict({"width": 128, "layers": 2, "skips": 0})

  # A task's fraction of the training lines is proportional to its recent training
  # error, clipped to this range. Equal limits give all tasks the same.
  config.curriculum = ConfigDict({"min_error": 0.03, "max_error": 0.3})
  return with_preset(config, _PRESETS, preset)

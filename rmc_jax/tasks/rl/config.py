"""The config of `ActorCritic`. docs/rl.md describes its keys."""

import numpy as np
from ml_collections import ConfigDict

from rmc_jax.config import base_config, schedule, with_preset
from rmc_jax.errors import UsageError
from rmc_jax.tasks.cores import core_config
from rmc_jax.validation import check_number, check_size

_DEFAULT: dict[str, object] = {
  **schedule(2000, warmup=30, constant=970),
  "batch_size": 16,
  "eval_every": 250,
  "data.max_episode_steps": 10_000,
  "learner.unroll": 64,
  "learner.trace_decay": 0.95,
  "learner.entropy_cost": 0.01,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 6e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.01,
  "optimizer.clip_norm": 1.0,
  "model.encoder.features": 32,
  "model.rmc.enhanced": True,
  "model.rmc.mem_slots": 2,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 16,
  "model.rmc.gate_style": "unit",
  "model.rmc.forget_bias": 4.0,
  "model.rmc.input_bias": -2.0,
  "model.lstm.features": 38,  # The LSTM and the GRU have about the RMC's parameters.
  "model.gru.features": 44,
  "model.readout.width": 64,
  "model.readout.layers": 1,
}


def rl_config(preset: str = "default") -> ConfigDict:
  """Returns the config of the trainer and `ActorCritic`, to which keys may be added.

  Args:
    preset: "default" for a small agent with the enhanced core, as a starting point for
      a new environment, or "paper" for the paper's BoxWorld core and learner.

  Example:
    >>> config = rl_config()
    >>> config.num_steps = 5000  # The learning rate schedule follows.
  """
  config = base_config()
  config.batch_size = 32  # The number of parallel environments.
  config.data = ConfigDict({"valid_examples": 200, "test_examples": 1000})  # Episodes.
  config.data.max_episode_steps = 0  # Ends an evaluation episode; 0 sets no limit.
  config.learner = ConfigDict()
  config.learner.unroll = 40  # Steps per environment in one update.
  config.learner.discount = 0.99
  config.learner.trace_decay = 1.0  # The lambda of lambda-returns.
  config.learner.value_cost = 0.5
  config.learner.entropy_cost = 0.005
  config.learner.entropy_decay_steps = 0  # For a linear decay to 0; 0 disables it.
  config.learner.reward_scale = 1.0  # For learning only: scores are never scaled.
  config.learner.bootstrap_truncation = True  # If false, a time limit is terminal.
  config.model = core_config()
  config.model.rmc.update(mem_slots=4, head_size=64, gate_style="memory")
  config.model.encoder = ConfigDict({"convolutions": (), "features": 0})
  config.model.readout = ConfigDict({"width": 256, "layers": 4, "skips": 0})
  return with_preset(config, {"default": _DEFAULT, "paper": {}}, preset).unlock()


def check_rl_config(config: ConfigDict) -> None:
  """Raises a UsageError if a key that `rl_config` adds is out of range."""
  learner = config.learner
  check_size("data.max_episode_steps", config.data.max_episode_steps, 0, 2**31 - 1)
  check_size("learner.unroll", learner.unroll)
  check_size("learner.entropy_decay_steps", learner.entropy_decay_steps, 0)
  for name in ("discount", "trace_decay"):
    check_number(f"learner.{name}", learner[name], 0, np.nextafter(1, 2))
  for name in ("value_cost", "entropy_cost", "reward_scale"):
    check_number(f"learner.{name}", learner[name], 0)
  if config.model.rmc.dropout_rate:
    raise UsageError(
      "ActorCritic does not support dropout; set model.rmc.dropout_rate to 0"
    )

"""The config keys that every run has."""

import dataclasses

from ml_collections import ConfigDict

from rmc_jax.config.optimizer import OptimizerConfig


def base_config() -> ConfigDict:
  """Returns the trainer's config keys, to which an experiment adds its own.

  Example:
    >>> config = base_config()
    >>> config.optimizer.learning_rate = 0.01
  """
  config = ConfigDict()
  config.seed = 0
  config.init_from = ""  # A run or an export to fine-tune. Empty trains from scratch.
  config.num_steps = 1000
  config.batch_size = 128  # Over all devices and processes.
  config.log_every = 100
  config.eval_every = 1000  # Each evaluation also saves a checkpoint.
  config.checkpoint_every = 1000
  config.keep_checkpoints = 3  # The latest ones, in addition to the best.
  config.steps_per_dispatch = 10  # Signals are handled between dispatches.
  config.profile_step = 0  # Profiles the dispatch of this step; 0 disables it.
  config.optimizer = ConfigDict(dataclasses.asdict(OptimizerConfig()))
  config.sharding = ConfigDict()
  config.sharding.accumulate = 1  # The number of gradient accumulation steps.
  config.sharding.shard_params = False  # Large parameters and their optimizer state.
  return config

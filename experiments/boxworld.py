"""Trains an agent on BoxWorld. The presets are in configs/boxworld.py."""

from experiments.configs.boxworld import get_config
from rmc_jax.tasks.rl import BoxWorldTask
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("boxworld", BoxWorldTask, get_config)

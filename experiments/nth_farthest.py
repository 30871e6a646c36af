"""Trains on Nth Farthest. The presets are in configs/nth_farthest.py."""

from experiments.configs.nth_farthest import get_config
from rmc_jax.tasks.nth_farthest import NthFarthest
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("nth_farthest", NthFarthest, get_config)

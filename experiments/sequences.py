"""Trains on sequences from a file. The presets are in configs/sequences.py."""

from experiments.configs.sequences import get_config
from rmc_jax.tasks.sequences import Sequences
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("sequences", Sequences, get_config)

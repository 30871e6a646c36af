"""Trains on associative recall. The presets are in configs/associative_recall.py."""

from experiments.configs.associative_recall import get_config
from rmc_jax.tasks.associative_recall import AssociativeRecall
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("associative_recall", AssociativeRecall, get_config)

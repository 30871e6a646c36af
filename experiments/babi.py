"""Trains on bAbI. The presets are in configs/babi.py."""

from experiments.configs.babi import get_config
from rmc_jax.tasks.babi import Babi
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("babi", Babi, get_config)

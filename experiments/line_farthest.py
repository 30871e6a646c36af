"""Trains on Farthest on a line. The presets are in configs/line_farthest.py."""

from experiments.configs.line_farthest import get_config
from rmc_jax.tasks.line_farthest import LineFarthest
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("line_farthest", LineFarthest, get_config)

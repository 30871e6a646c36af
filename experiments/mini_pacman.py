"""Trains an agent on Mini Pacman. The presets are in configs/mini_pacman.py."""

from experiments.configs.mini_pacman import get_config
from rmc_jax.tasks.rl import MiniPacmanTask
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("mini_pacman", MiniPacmanTask, get_config)

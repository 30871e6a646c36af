"""Trains an agent in the T-maze. The presets are in configs/t_maze.py."""

from experiments.configs.t_maze import get_config
from rmc_jax.tasks.rl import TMazeTask
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("t_maze", TMazeTask, get_config)

"""Reinforcement learning with V-trace, wholly on the device."""

from rmc_jax.tasks.rl.config import rl_config
from rmc_jax.tasks.rl.games import BoxWorldTask, MiniPacmanTask
from rmc_jax.tasks.rl.t_maze import TMazeTask
from rmc_jax.tasks.rl.task import ActorCritic
from rmc_jax.tasks.rl.vtrace import vtrace

__all__ = [
  "ActorCritic",
  "BoxWorldTask",
  "MiniPacmanTask",
  "TMazeTask",
  "rl_config",
  "vtrace",
]

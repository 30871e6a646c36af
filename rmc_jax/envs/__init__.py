"""Environments as pure JAX functions, for `jit` and `vmap`."""

from rmc_jax.envs.base import (
  Environment,
  MetricsProvider,
  Renderable,
  TimeLimited,
  step_batch,
)
from rmc_jax.envs.boxworld import BoxWorld
from rmc_jax.envs.gymnax_adapter import GymnaxAdapter
from rmc_jax.envs.mini_pacman import MiniPacman
from rmc_jax.envs.t_maze import TMaze

__all__ = [
  "BoxWorld",
  "Environment",
  "GymnaxAdapter",
  "MetricsProvider",
  "MiniPacman",
  "Renderable",
  "TMaze",
  "TimeLimited",
  "step_batch",
]

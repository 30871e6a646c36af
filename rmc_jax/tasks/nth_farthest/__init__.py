"""Nth Farthest: which vector is the n-th farthest from the one labeled m?"""

from rmc_jax.tasks.nth_farthest.data import Stage, sample_example
from rmc_jax.tasks.nth_farthest.task import NthFarthest

__all__ = ["NthFarthest", "Stage", "sample_example"]

"""The Relational Memory Core as pure functions.

Shapes, here and in einsum letters: `*batch` is any number of batch axes, T time,
N memory slots, R input rows, D features per input row, H heads, K key size, V head
size, F = H * V the width of a slot, and G the width of a gate (F or 1).
"""

from rmc_jax.core.config import RMCConfig
from rmc_jax.core.health import slot_health
from rmc_jax.core.params import Params, init_params, initial_memory
from rmc_jax.core.sequence import Trace, split_shapes, step, trace, unroll
from rmc_jax.core.sonnet import from_sonnet

__all__ = [
  "Params",
  "RMCConfig",
  "Trace",
  "from_sonnet",
  "init_params",
  "initial_memory",
  "slot_health",
  "split_shapes",
  "step",
  "trace",
  "unroll",
]

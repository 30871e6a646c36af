"""The Relational Memory Core (Santoro et al. 2018) in JAX and Flax."""

from typing import TYPE_CHECKING

from rmc_jax.cells import (
  RMC,
  Cell,
  ConvLSTMCell,
  DNCCell,
  EntNetCell,
  GRUCell,
  LSTMCell,
  MemorylessCell,
  MinGRUCell,
  RMCCell,
  TransformerCell,
)
from rmc_jax.core import (
  RMCConfig,
  Trace,
  from_sonnet,
  init_params,
  initial_memory,
  slot_health,
  step,
  trace,
  unroll,
)
from rmc_jax.lazy import make_lazy_exports

if TYPE_CHECKING:
  from rmc_jax.trained import load

__all__ = [
  "RMC",
  "Cell",
  "ConvLSTMCell",
  "DNCCell",
  "EntNetCell",
  "GRUCell",
  "LSTMCell",
  "MemorylessCell",
  "MinGRUCell",
  "RMCCell",
  "RMCConfig",
  "Trace",
  "TransformerCell",
  "from_sonnet",
  "init_params",
  "initial_memory",
  "load",
  "slot_health",
  "step",
  "trace",
  "unroll",
]

# These import Orbax, NNX and more, which the core does not need.
__getattr__, __dir__ = make_lazy_exports(
  __name__,
  {"load": "trained", "envs": "envs", "nnx": "nnx", "tasks": "tasks", "train": "train"},
)

"""Chooses how to execute a sequence. All plans give the same result, to rounding."""

from typing import Any, NamedTuple

import jax

from rmc_jax.core.config import RMCConfig

_CPU_CACHE_BYTES = 2**24  # Above this, a CPU rematerializes faster than it stores.
_MAX_RESIDUAL_BYTES = 2**31  # Above this, rematerialize even if it is slower.
_SYMBOLIC_SIZE_ESTIMATE = 32


class Plan(NamedTuple):
  """The execution strategy of one call.

  Attributes:
    remat: the backward pass recomputes each step from its memory and raw input.
    defer: weight gradients are formed once, after the backward scan.
    hoist: the inputs are encoded for all steps at once, before the scan.
  """

  remat: bool
  defer: bool
  hoist: bool


def estimate_size(size: Any) -> int:
  """Returns `size`, or a typical value for a symbolic dimension of `jax.export`."""
  return _SYMBOLIC_SIZE_ESTIMATE if jax.export.is_symbolic_dim(size) else size


def make_plan(
  config: RMCConfig, batch_size: int, step_count: int, row_count: int
) -> Plan:
  """Returns the plan for inputs of shape [batch_size, step_count, row_count, D]."""
  is_cpu = jax.default_backend() == "cpu"
  floats_per_row = config.qkv_width + (config.attention_mlp_layers + 2) * config.width
  floats_per_row += (
    config.num_gates * config.gate_width + config.num_heads * config.mem_slots
  )
  residual_bytes = (
    4 * step_count * batch_size * config.mem_slots * config.num_blocks * floats_per_row
  )
  # With few rows, a step's time goes into reading weights and adding their gradients.
  has_few_rows = 4 * batch_size * config.mem_slots < config.width
  remat = config.remat
  if remat == "auto":
    remat = residual_bytes > (
      _CPU_CACHE_BYTES if is_cpu and not has_few_rows else _MAX_RESIDUAL_BYTES
    )
  # On a CPU, enough rows are encoded faster in their step than fetched from memory.
  hoist = not remat and not (is_cpu and batch_size * row_count >= 16)
  return Plan(bool(remat), has_few_rows and not remat, hoist)

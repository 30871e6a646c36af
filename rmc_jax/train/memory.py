"""Rejects an update that would exhaust a device's memory, before any allocation."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import psutil
from jax.extend import core as jax_core

from rmc_jax.errors import UsageError
from rmc_jax.typing import PyTree

# XLA fuses other operations, so their outputs may never be allocated.
_MATERIALIZED_PRIMITIVES = ("dot_general", "conv_general_dilated", "scan", "shard_map")


def count_bytes_per_device(shapes: PyTree) -> int:
  """Returns the size of one device's shards of a tree of `ShapeDtypeStruct`s."""
  return sum(
    math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
    for leaf in jax.tree.leaves(shapes)
  )


def _count_output_bytes(jaxpr: jax_core.Jaxpr, shard_count: int) -> Iterator[int]:
  """Yields the bytes per device that each unfused operation of `jaxpr` returns."""
  for equation in jaxpr.eqns:
    name = equation.primitive.name
    if name in _MATERIALIZED_PRIMITIVES:
      outputs: list[Any] = [variable.aval for variable in equation.outvars]
      yield sum(a.size * a.dtype.itemsize for a in outputs) // shard_count
    for inner in jax_core.jaxprs_in_params(equation.params):
      yield from _count_output_bytes(inner, 1 if name == "shard_map" else shard_count)


def _get_device_memory() -> int:
  """Returns the bytes available to one device. CPU devices share the host's."""
  if stats := jax.local_devices()[0].memory_stats():
    return stats["bytes_limit"]
  total = psutil.virtual_memory().total + psutil.swap_memory().total
  return total // jax.local_device_count()


def check_memory(update: Any, state: PyTree, host_data: PyTree) -> None:
  """Raises a UsageError if a lower bound on the update's memory exceeds a device's.

  Args:
    update: the traced update, from `jax.jit(...).trace`.
    state: the shapes and shardings of the training state.
    host_data: those of the data that one dispatch takes from the host.
  """
  state_bytes, data_bytes = map(count_bytes_per_device, (state, host_data))
  largest = max(_count_output_bytes(update.jaxpr.jaxpr, jax.device_count()), default=0)
  # The largest output may be the next state, which reuses the donated buffers.
  required, available = max(state_bytes, largest) + data_bytes, _get_device_memory()
  if required > available:
    raise UsageError(
      f"an update needs at least {required / 2**30:,.1f} GiB on each device, which has "
      f"{available / 2**30:,.1f} GiB (state: {state_bytes / 2**30:,.1f}, largest "
      f"operation: {largest / 2**30:,.1f}, input data: {data_bytes / 2**30:,.1f}); "
      "reduce batch_size, the sequence length or the model's sizes, or raise "
      "sharding.accumulate"
    )

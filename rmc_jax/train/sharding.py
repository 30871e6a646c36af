"""The sharding of every array, and the split of a batch into microbatches."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from rmc_jax.errors import UsageError
from rmc_jax.typing import PyTree

_AXIS = "data"
_MIN_SHARDED_SIZE = 2**12  # Below this, communication outweighs the memory saved.


@dataclasses.dataclass(frozen=True)
class ShardingStrategy:
  """A mesh with one axis, over which the batch is sharded.

  Attributes:
    mesh: the devices.
    accumulate: the minimum number of gradient accumulation steps.
    shard_params: whether large parameters and optimizer state are sharded too.
    tile: the target microbatch size, or None for no limit.
  """

  mesh: Mesh | AbstractMesh
  accumulate: int = 1
  shard_params: bool = False
  tile: int | None = None

  @classmethod
  def on_all_devices(cls, cpu_tile: int | None, **options: Any) -> ShardingStrategy:
    """Returns a strategy for all devices. `cpu_tile` applies only to CPUs."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
    return cls(mesh, tile=cpu_tile if devices[0].platform == "cpu" else None, **options)

  @classmethod
  def create_abstract(cls, count: int, **options: Any) -> ShardingStrategy:
    """Returns a strategy for which programs can be lowered, but not run."""
    return cls(AbstractMesh((count,), (_AXIS,), (AxisType.Auto,)), **options)

  @property
  def multiple(self) -> int:
    """The number by which a batch size must be divisible."""
    return self.mesh.size * self.accumulate

  def check_batch(self, batch_size: int) -> None:
    if batch_size % self.multiple:
      nearest = max(1, round(batch_size / self.multiple)) * self.multiple
      raise UsageError(
        f"batch_size={batch_size} is not divisible by {self.mesh.size} device(s) "
        f"times sharding.accumulate={self.accumulate}; "
        f"the nearest valid value is {nearest}"
      )

  def replicated(self) -> NamedSharding:
    return NamedSharding(self.mesh, P())

  def per_example(self, axis: int = 0) -> NamedSharding:
    return NamedSharding(self.mesh, P(*[None] * axis, _AXIS))

  def for_parameter(self, leaf: Any) -> NamedSharding:
    """With `shard_params`, shards a large array along its longest divisible axis."""
    axes = [i for i, size in enumerate(leaf.shape) if size % self.mesh.size == 0]
    if not (self.shard_params and axes and leaf.size >= _MIN_SHARDED_SIZE):
      return self.replicated()
    return self.per_example(max(axes, key=lambda i: leaf.shape[i]))

  def get_local_examples(self, batch_size: int) -> range:
    """Returns the indices in a batch of this process's examples."""
    local_size = batch_size // jax.process_count()
    return range(
      local_size * jax.process_index(), local_size * (jax.process_index() + 1)
    )

  def map_examples(
    self, function: Callable[[PyTree, PyTree], PyTree]
  ) -> Callable[..., PyTree]:
    """Runs `function(shared, examples) -> per example` on each device's examples."""
    return self._shard_map(function, P(_AXIS))

  def sum_examples(
    self, function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
  ) -> Callable[..., tuple[PyTree, PyTree]]:
    """Runs `function(shared, examples) -> (sums, per example)` on microbatches."""

    def on_device(shared: PyTree, examples: PyTree) -> tuple[PyTree, PyTree]:
      size = len(jax.tree.leaves(examples)[0])
      sums, per_example = _accumulate_microbatches(
        function, shared, examples, self._count_microbatches(size)
      )
      return jax.lax.psum(sums, _AXIS), per_example

    return self._shard_map(on_device, (P(), P(_AXIS)))

  def _shard_map(self, function: Callable[..., Any], out_specs: Any) -> Any:
    # Unchecked, so that tasks may write plain JAX, such as scans from a constant.
    return jax.shard_map(
      function,
      mesh=self.mesh,
      in_specs=(P(), P(_AXIS)),
      out_specs=out_specs,
      check_vma=False,
    )

  def _count_microbatches(self, size: int) -> int:
    """Returns the divisor of `size` whose microbatch size is closest to `tile`."""
    counts = [n for n in range(self.accumulate, size + 1) if size % n == 0]
    return min(counts, key=lambda n: abs(math.log(size / n / (self.tile or size))))


def _accumulate_microbatches(
  function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
  shared: PyTree,
  examples: PyTree,
  count: int,
) -> tuple[PyTree, PyTree]:
  if count == 1:
    return function(shared, examples)
  function = jax.jit(function)  # So that `eval_shape` reuses the trace.
  microbatches = jax.tree.map(
    lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), examples
  )

  def accumulate(sums: PyTree, microbatch: PyTree) -> tuple[PyTree, PyTree]:
    increments, per_example = function(shared, microbatch)
    return jax.tree.map(jnp.add, sums, increments), per_example

  shapes, _ = jax.eval_shape(
    function, shared, jax.tree.map(lambda a: a[0], microbatches)
  )
  sums, per_example = jax.lax.scan(
    accumulate, jax.tree.map(jnp.zeros_like, shapes), microbatches
  )
  return sums, jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), per_example)

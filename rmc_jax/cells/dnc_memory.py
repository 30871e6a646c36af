"""The memory of the Differentiable Neural Computer (Graves et al. 2016).

Shapes: B examples, N rows of width W, R read heads and H write heads.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_EPSILON = 1e-6


class Memory(NamedTuple):
  """The memory's state, which is initialized to zeros.

  Attributes:
    rows: [B, N, W].
    usage: [B, N], from 0 to 1.
    read_weights: [B, R, N].
    write_weights: [B, H, N].
    precedence: [B, H, N]: the degree to which each row was written last.
    links: [B, H, N, N]: at [n, m], the degree to which row n was written after row m.
    reads: [B, R, W].
  """

  rows: jax.Array
  usage: jax.Array
  read_weights: jax.Array
  write_weights: jax.Array
  precedence: jax.Array
  links: jax.Array
  reads: jax.Array


class Interface(NamedTuple):
  """The controller's interface vector, before any activation.

  Attributes:
    read_keys: [B, R, W].
    read_strengths: [B, R, 1].
    free_gates: [B, R, 1].
    read_modes: [B, R, 2H + 1]: backward along each head's links, forward, by content.
    write_keys: [B, H, W].
    write_strengths: [B, H, 1].
    erase: [B, H, W].
    values: [B, H, W].
    allocation_gates: [B, H, 1].
    write_gates: [B, H, 1].
  """

  read_keys: jax.Array
  read_strengths: jax.Array
  free_gates: jax.Array
  read_modes: jax.Array
  write_keys: jax.Array
  write_strengths: jax.Array
  erase: jax.Array
  values: jax.Array
  allocation_gates: jax.Array
  write_gates: jax.Array


Shapes = tuple[tuple[int, ...], ...]


def get_memory_shapes(
  row_count: int, width: int, read_heads: int, write_heads: int
) -> Shapes:
  return (
    (row_count, width),
    (row_count,),
    (read_heads, row_count),
    (write_heads, row_count),
    (write_heads, row_count),
    (write_heads, row_count, row_count),
    (read_heads, width),
  )


def get_interface_shapes(width: int, read_heads: int, write_heads: int) -> Shapes:
  reading = (
    (read_heads, width),
    (read_heads, 1),
    (read_heads, 1),
    (read_heads, 2 * write_heads + 1),
  )
  return (
    *reading,
    (write_heads, width),
    (write_heads, 1),
    (write_heads, width),
    (write_heads, width),
    (write_heads, 1),
    (write_heads, 1),
  )


def _address_by_content(
  rows: jax.Array, keys: jax.Array, strengths: jax.Array
) -> jax.Array:
  def compute_norm(vectors: jax.Array) -> jax.Array:
    # Inside the root, since the memory starts at 0, where a norm has no gradient.
    return jnp.sqrt(jnp.square(vectors).sum(-1) + _EPSILON)

  norms = compute_norm(keys)[..., None] * compute_norm(rows)[:, None] + _EPSILON
  cosines = jnp.einsum("bkw,bnw->bkn", keys, rows) / norms
  return jax.nn.softmax(jax.nn.softplus(strengths) * cosines)


def compute_allocation(usage: jax.Array) -> jax.Array:
  """Returns allocation weights [..., N]. Ties go to the lowest index.

  A row's weight is 1 - usage, times the product of all lower usages.
  Comparing every pair costs as much as the links do, and far less than XLA's sort.
  """
  usage = _EPSILON + (1 - _EPSILON) * jnp.where(usage < 0, 0, usage)
  # Otherwise XLA recomputes both sides of a comparison, and may round them differently.
  constant_usage = jax.lax.optimization_barrier(jax.lax.stop_gradient(usage))
  row_usage, other_usage = constant_usage[..., None], constant_usage[..., None, :]
  has_lower_index = np.tri(usage.shape[-1], k=-1, dtype=bool)
  precedes = jnp.where(
    has_lower_index, other_usage <= row_usage, other_usage < row_usage
  )
  return (1 - usage) * jnp.exp(
    jnp.where(precedes, jnp.log(usage)[..., None, :], 0).sum(-1)
  )


def _compute_write_weights(
  memory: Memory, usage: jax.Array, interface: Interface
) -> jax.Array:
  gates, allocation_gates = map(
    jax.nn.sigmoid, (interface.write_gates, interface.allocation_gates)
  )
  allocations = []
  for head in range(gates.shape[1]):
    allocations.append(compute_allocation(usage))
    usage += (1 - usage) * (gates * allocation_gates)[:, head] * allocations[-1]
  content_weights = _address_by_content(
    memory.rows, interface.write_keys, interface.write_strengths
  )
  return gates * (
    allocation_gates * jnp.stack(allocations, 1)
    + (1 - allocation_gates) * content_weights
  )


# Its many memory-sized intermediates are faster to rematerialize than to store.
@functools.partial(jax.checkpoint, prevent_cse=False)
def access_memory(memory: Memory, interface: Interface) -> Memory:
  """Writes to the memory, then reads from it, and returns its next state."""
  head_count, size = memory.write_weights.shape[1:]
  written = 1 - (1 - jax.lax.stop_gradient(memory.write_weights)).prod(1)
  retained = (1 - jax.nn.sigmoid(interface.free_gates) * memory.read_weights).prod(1)
  usage = (memory.usage + (1 - memory.usage) * written) * retained

  writes = _compute_write_weights(memory, usage, interface)
  to_row, to_column = writes[..., None], writes[:, :, None]
  erase_factor = (1 - to_row * jax.nn.sigmoid(interface.erase)[:, :, None]).prod(1)
  rows = memory.rows * erase_factor + (to_row * interface.values[:, :, None]).sum(1)
  links = (1 - to_row - to_column) * memory.links
  links += to_row * memory.precedence[:, :, None]
  links = jnp.where(np.eye(size, dtype=bool), 0, links)
  precedence = (1 - writes.sum(-1, keepdims=True)) * memory.precedence + writes

  mode_weights = [
    jnp.einsum(subscripts, memory.read_weights, links[:, head])
    for subscripts in ("brn,bnm->brm", "brm,bnm->brn")
    for head in range(head_count)
  ]
  mode_weights.append(
    _address_by_content(rows, interface.read_keys, interface.read_strengths)
  )
  weights = (
    jax.nn.softmax(interface.read_modes)[..., None] * jnp.stack(mode_weights, 2)
  ).sum(2)
  reads = jnp.einsum("brn,bnw->brw", weights, rows)
  return Memory(rows, usage, weights, writes, precedence, links, reads)

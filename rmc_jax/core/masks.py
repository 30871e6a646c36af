"""The per-step masks and dropout keys of a batch of sequences."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rmc_jax.core.layers import fold_in


def _select_trees(mask: jax.Array, if_true: Any, if_false: Any) -> Any:
  """Selects between two pytrees by a `mask` over their leading axes."""

  def select_leaf(a: ArrayLike, b: ArrayLike) -> jax.Array:
    rank = max(jnp.ndim(a), jnp.ndim(b))
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, rank)), a, b)

  return jax.tree.map(select_leaf, if_true, if_false)


class SequenceMasks(NamedTuple):
  """Time-major arrays with one batch axis, for a scan. An unused one is None.

  Attributes:
    active: [T, B], false after a sequence's end.
    resets: [T, B], true on an episode's first step.
    input_mask: [T, B, R], false for absent input rows.
    key: [T] or [T, B] dropout keys.
  """

  active: jax.Array | None
  resets: jax.Array | None
  input_mask: jax.Array | None
  key: jax.Array | None

  def to_time_major(
    self, xs: jax.Array, batch_size: int, step_count: int, row_count: int
  ) -> jax.Array:
    """Reshapes `xs` to [T, B, R, D], with zeros for padding and masked rows.

    A NaN in those positions therefore reaches no output or gradient.
    """
    xs = xs.reshape(batch_size, step_count, row_count, xs.shape[-1]).swapaxes(0, 1)
    for mask in (self.active, self.input_mask):
      xs = xs if mask is None else _select_trees(mask, xs, 0)
    return xs

  def reverse_steps(self, tree: Any) -> Any:
    """Reverses each sequence in a pytree of [T, B, ...]. The padding stays last."""
    if self.active is None:
      return jax.tree.map(lambda a: jnp.flip(a, 0), tree)
    steps = jnp.arange(self.active.shape[0])[:, None]
    indices = jnp.where(self.active, self.active.sum(0)[None] - 1 - steps, steps)
    return jax.tree.map(
      lambda a: jnp.take_along_axis(a, jnp.expand_dims(indices, range(2, a.ndim)), 0),
      tree,
    )

  def apply_resets(self, state: Any, initial: Any) -> Any:
    """For one step's masks: returns `initial` where an episode starts."""
    return state if self.resets is None else _select_trees(self.resets, initial, state)

  def mask_finished(self, new: Any, old: Any) -> Any:
    """For one step's masks: returns `old` where the sequence has ended."""
    return new if self.active is None else _select_trees(self.active, new, old)

  def repeat_last_output(self, outputs: jax.Array) -> jax.Array:
    """Fills the padding of `outputs` [T, B, O] with each sequence's last output.

    A sequence of length 0 gets zeros.
    """
    if self.active is None:
      return outputs
    is_last = self.active & ~jnp.pad(self.active, ((0, 1), (0, 0)))[1:]
    return _select_trees(
      self.active, outputs, _select_trees(is_last, outputs, 0).sum(0)[None]
    )


def make_sequence_masks(
  batch_shape: tuple[int, ...],
  time_shape: tuple[int, ...],
  row_count: int,
  time_major: bool,
  *,
  key: jax.Array | None = None,
  input_mask: ArrayLike | None = None,
  lengths: ArrayLike | None = None,
  resets: ArrayLike | None = None,
) -> SequenceMasks:
  """Validates the keyword arguments of `unroll`. `time_shape` is (T,) or ()."""
  batch_size, step_count = math.prod(batch_shape), math.prod(time_shape)

  def check_shape(name: str, value: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    value = jnp.asarray(value)
    if value.shape != shape:
      raise ValueError(f"{name} must have shape {shape}, got {value.shape}")
    return value

  def make_mask(
    name: str, value: ArrayLike | None, *trailing_shape: int
  ) -> jax.Array | None:
    if value is None:
      return None
    if time_major:
      value = check_shape(name, value, (*time_shape, *batch_shape, *trailing_shape))
      return value.astype(bool).reshape(step_count, batch_size, *trailing_shape)
    value = check_shape(name, value, (*batch_shape, *time_shape, *trailing_shape))
    return (
      value.astype(bool).reshape(batch_size, step_count, *trailing_shape).swapaxes(0, 1)
    )

  active, reset_mask = None, make_mask("resets", resets)
  if lengths is not None:
    flat_lengths = check_shape("lengths", lengths, batch_shape).reshape(batch_size)
    active = jnp.arange(step_count)[:, None] < flat_lengths[None]
    reset_mask = None if reset_mask is None else reset_mask & active
  if key is not None:
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
      key = jax.random.wrap_key_data(key)
    if key.ndim:
      key = check_shape("a per-example key", key, batch_shape).reshape(batch_size)
    key = jax.vmap(fold_in, (None, 0))(key, jnp.arange(step_count))
  return SequenceMasks(
    active, reset_mask, make_mask("input_mask", input_mask, row_count), key
  )

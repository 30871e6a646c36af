"""The carry's shape, validation and reset, which the Linen and NNX cells share."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def get_batch_shape(
  xs: jax.Array, input_rank: int, is_sequence: bool, time_major: bool = False
) -> tuple[int, ...]:
  """Returns the batch axes of one step's inputs, or of a sequence's."""
  batch_rank = xs.ndim - input_rank - is_sequence
  if batch_rank < 0:
    raise ValueError(
      f"inputs of shape {xs.shape} have too few axes for input_rank={input_rank}"
    )
  return xs.shape[is_sequence and time_major :][:batch_rank]


def make_carry(
  initial_state: jax.Array, batch_shape: Sequence[int], flat_carry: bool
) -> jax.Array:
  """Broadcasts one example's `initial_state` to a batch."""
  state = initial_state.ravel() if flat_carry else initial_state
  return jnp.broadcast_to(state, (*batch_shape, *state.shape))


def unpack_carry(
  carry: jax.Array,
  initial_state: jax.Array,
  batch_shape: tuple[int, ...],
  flat_carry: bool,
  reset: ArrayLike | None,
) -> jax.Array:
  """Validates and unflattens `carry`, and reinitializes it where `reset` is true."""
  shape = initial_state.shape
  expected = (*batch_shape, *((math.prod(shape),) if flat_carry else shape))
  actual = getattr(carry, "shape", type(carry).__name__)
  if actual != expected:
    raise ValueError(
      f"carry must have shape {expected}, got {actual}; make it with initialize_carry. "
      f"The inputs' shape and input_rank give the batch shape {batch_shape}"
    )
  state = carry.reshape(*batch_shape, *shape)
  if reset is None:
    return state
  if jnp.shape(reset) != batch_shape:
    raise ValueError(f"reset must have shape {batch_shape}, got {jnp.shape(reset)}")
  reset = jnp.reshape(reset, batch_shape + (1,) * len(shape))
  return jnp.where(reset, initial_state.astype(state.dtype), state)

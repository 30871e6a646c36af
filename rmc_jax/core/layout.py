"""Converts between the caller's axes and the [T, B] layout that every cell scans."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from rmc_jax.core import sharding
from rmc_jax.core.masks import SequenceMasks, make_sequence_masks
from rmc_jax.core.params import Params

# (params, state [B, ...], xs [T, B, R, D], masks) -> (state, pytree of [T, B, ...]).
Recurrence = Callable[
  [Params, jax.Array, jax.Array, SequenceMasks], tuple[jax.Array, Any]
]


def run_recurrence(
  recurrence: Recurrence,
  params: Params,
  state: jax.Array,
  xs: jax.Array,
  *,
  batch_rank: int,
  is_sequence: bool,
  time_major: bool = False,
  reverse: bool = False,
  **mask_args: Any,
) -> tuple[jax.Array, Any]:
  """Runs `recurrence` on inputs with any batch axes, time axis and sharding.

  Args:
    recurrence: receives `params` and `xs` in the state's dtype, or float32 if wider.
    params: the parameters.
    state: [*batch, ...].
    xs: [*batch, T, D] or [*batch, T, R, D], with no T unless `is_sequence`.
    batch_rank: the number of batch axes.
    is_sequence: whether `xs` and the outputs have a time axis.
    time_major: as for `unroll`.
    reverse: as for `unroll`.
    **mask_args: the keyword arguments of `make_sequence_masks`.
  """
  if (time_major or reverse) and not is_sequence:
    raise ValueError("time_major and reverse need a sequence; use unroll")
  batch_shape = state.shape[:batch_rank]
  time_axis = 0 if time_major else batch_rank
  time_shape = (xs.shape[time_axis],) if is_sequence else ()
  row_count = (1, *xs.shape[batch_rank + is_sequence :])[-2]
  batch_size, step_count = math.prod(batch_shape), math.prod(time_shape)
  dtype = jnp.promote_types(state.dtype, jnp.float32)

  def run_batch_major(
    params: Params, state: jax.Array, xs: jax.Array, mask_args: dict[str, Any]
  ) -> tuple[jax.Array, Any]:
    params, state, xs = sharding.cast_to_varying((params, state, xs), mask_args)
    masks = make_sequence_masks(
      batch_shape, time_shape, row_count, time_major, **mask_args
    )
    xs = jnp.moveaxis(xs, 0, batch_rank) if time_major else xs
    xs = masks.to_time_major(xs.astype(dtype), batch_size, step_count, row_count)
    if reverse:
      xs, resets, input_mask = masks.reverse_steps((xs, masks.resets, masks.input_mask))
      masks = masks._replace(resets=resets, input_mask=input_mask)
    state, outputs = recurrence(
      jax.tree.map(lambda leaf: leaf.astype(dtype), params),
      state.reshape(batch_size, *state.shape[batch_rank:]),
      xs,
      masks,
    )
    outputs = masks.reverse_steps(outputs) if reverse else outputs
    outputs = jax.tree.map(lambda a: a.swapaxes(0, 1) if is_sequence else a[0], outputs)
    return jax.tree.map(
      lambda a: a.reshape(batch_shape + a.shape[1:]), (state, outputs)
    )

  state_spec = tuple(jax.typeof(state).sharding.spec)
  batch_spec = tuple(jax.typeof(xs).sharding.spec)[time_major:][:batch_rank]
  batch_spec = batch_spec if any(batch_spec) else state_spec[:batch_rank]
  # A single step keeps the state's sharding, as the carry of a caller's scan must.
  state_spec = batch_spec if is_sequence else state_spec
  out_specs = PartitionSpec(*state_spec), PartitionSpec(*batch_spec)
  state, outputs = sharding.call_with_auto_axes(
    run_batch_major, out_specs, params, state, xs, mask_args
  )
  if time_major:  # XLA cancels this transpose against the one that made it batch-major.
    outputs = jax.tree.map(lambda a: jnp.moveaxis(a, batch_rank, 0), outputs)
  return state, outputs

"""The public functions: `step`, `unroll`, and `trace`, which returns intermediates."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rmc_jax.core import inputs, layers, recurrence, scan
from rmc_jax.core.config import RMCConfig
from rmc_jax.core.layout import run_recurrence
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.core.params import Params, check_params, initial_memory
from rmc_jax.core.plan import estimate_size, make_plan


class Trace(NamedTuple):
  """The intermediates of every step. A gate that the config lacks is None.

  Attributes:
    attention: [*batch, T, blocks, H, N, N + R]. Each slot's weights on the slots and
      then the input rows; they sum to 1.
    input_gate: [*batch, T, N, G].
    forget_gate: [*batch, T, N, G].
    output_gate: [*batch, T, N, G].
    memory: [*batch, T, N, F], after each step.
    outputs: [*batch, T, output_size], as `unroll` returns them.
    read_attention: [*batch, T, hops, H, R, N + R]. Each input row's weights, if
      `output_source` is "input".
  """

  attention: jax.Array
  input_gate: jax.Array | None
  forget_gate: jax.Array | None
  output_gate: jax.Array | None
  memory: jax.Array
  outputs: jax.Array
  read_attention: jax.Array | None = None


def _apply_step(
  config: RMCConfig,
  return_trace: bool,
  params: Params,
  dense: layers.Dense,
  memory: jax.Array,
  x: jax.Array | inputs.Inputs,
  masks: SequenceMasks,
) -> tuple[jax.Array, Any]:
  """The scan body: applies resets, updates the memory, and masks finished sequences."""
  if not isinstance(x, inputs.Inputs):
    x = inputs.encode_inputs(params, config, dense, x, masks.input_mask)
  carry_dtype, memory = memory.dtype, memory.astype(x.rows.dtype)
  memory = masks.apply_resets(
    memory, initial_memory(config, dtype=memory.dtype, params=params)
  )
  update = recurrence.update_memory(
    params, config, dense, memory, x, masks.input_mask, masks.key
  )
  memory = masks.mask_finished(update.memory, memory)
  output = recurrence.compute_output(update, memory).astype(carry_dtype)
  memory, output = memory.astype(carry_dtype), jax.lax.collapse(output, 1)
  if not return_trace:
    return memory, output
  return memory, Trace(
    update.attention, *update.gates, memory, output, update.read_attention
  )


def _scan_steps(
  config: RMCConfig,
  is_sequence: bool,
  return_trace: bool,
  params: Params,
  memory: jax.Array,
  xs: jax.Array,
  masks: SequenceMasks,
) -> tuple[jax.Array, Any]:
  """Runs `xs` [T, B, R, D] from `memory` [B, N, F], by the plan for these shapes."""
  step_count, batch_size, row_count = map(estimate_size, xs.shape[:3])
  params = inputs.fold_projection(params, batch_size * step_count)
  plan = make_plan(config, batch_size, step_count, row_count)
  scanned: jax.Array | inputs.Inputs = xs
  if plan.hoist:
    dense = layers.bind_dense_layers(params, config.compute_dtype)
    scanned = inputs.encode_inputs(params, config, dense, xs, masks.input_mask)

  body = functools.partial(_apply_step, config, return_trace)
  args = (body, config.compute_dtype, params, memory, scanned, masks)
  if not is_sequence:
    memory, result = scan.apply_single_step(*args)
  elif plan.defer:
    memory, result = scan.scan_with_deferred_grads(*args)
  else:
    memory, result = scan.scan_steps(*args, remat=plan.remat)
  if config.output_source == "input":  # A padded step has no input row to output.
    if return_trace:
      result = result._replace(outputs=masks.repeat_last_output(result.outputs))
    else:
      result = masks.repeat_last_output(result)
  return memory, result


@functools.partial(
  jax.jit,
  static_argnames=("config", "is_sequence", "return_trace", "time_major", "reverse"),
)
def _run_steps(
  params: Params,
  config: RMCConfig,
  memory: jax.Array,
  xs: jax.Array,
  *,
  is_sequence: bool,
  return_trace: bool = False,
  time_major: bool = False,
  reverse: bool = False,
  **mask_args: Any,
) -> tuple[jax.Array, Any]:
  """Runs one step, or if `is_sequence` a sequence, with any number of batch axes."""
  memory, xs = jnp.asarray(memory), jnp.asarray(xs)
  batch_shape, input_shape = split_shapes(config, memory, xs, is_sequence, time_major)
  check_params(params, config, *(1, *input_shape)[-2:])
  return run_recurrence(
    functools.partial(_scan_steps, config, is_sequence, return_trace),
    params,
    memory.astype(xs.dtype) if xs.dtype == jnp.float64 else memory,
    xs,
    batch_rank=len(batch_shape),
    is_sequence=is_sequence,
    time_major=time_major,
    reverse=reverse,
    **mask_args,
  )


def split_shapes(
  config: RMCConfig,
  memory: jax.Array,
  xs: jax.Array,
  is_sequence: bool,
  time_major: bool = False,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
  """Returns the batch shape and one step's input shape, or raises a ValueError."""
  memory_shape = (config.mem_slots, config.width)
  if memory.shape[-2:] != memory_shape or not jnp.issubdtype(
    memory.dtype, jnp.floating
  ):
    raise ValueError(
      f"memory must be floats of shape [*batch, {config.mem_slots}, {config.width}], "
      f"as from initial_memory, got {memory.dtype} of shape {memory.shape}"
    )
  batch_shape = memory.shape[:-2]
  input_shape = xs.shape[len(batch_shape) + is_sequence :]
  actual_batch_shape = xs.shape[time_major:][: len(batch_shape)]
  if actual_batch_shape != batch_shape or len(input_shape) not in (1, 2):
    name, axes = ("xs", "*batch, time") if is_sequence else ("x", "*batch")
    axes = "time, *batch" if time_major else axes
    raise ValueError(
      f"{name} must have shape [{axes}, D] or [{axes}, R, D], where the memory's "
      f"batch shape is {batch_shape}, got {xs.shape}"
    )
  return batch_shape, input_shape


def step(
  params: Params,
  config: RMCConfig,
  memory: ArrayLike,
  x: ArrayLike,
  *,
  key: jax.Array | None = None,
  input_mask: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
  """Updates the memory with one input.

  With the default options, for the memory M and the projected input rows X:

    Z = [M; X]
    Z = norm(Z + attention(Z))
    Z = norm(Z + mlp(Z))
    i, f = dense(tanh(M)) + dense(X)
    M' = sigmoid(i + input_bias) * tanh(Z[:N]) + sigmoid(f + forget_bias) * M

  The output is M', flattened. docs/core.md has the equations of every option.

  Args:
    params: from `init_params` or `from_sonnet`.
    config: the core's hyperparameters.
    memory: [*batch, N, F]. Its rank determines the number of batch axes.
    x: [*batch, D], or [*batch, R, D] for several input rows.
    key: enables dropout. One key, or [*batch] keys, one per example.
    input_mask: [*batch, R], false for input rows that are absent.

  Returns:
    The new memory and the output, [*batch, output_size]. Both have the memory's dtype,
    unless a float64 input promotes it.

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4)
    >>> params = rmc.init_params(jax.random.key(0), config, (5,))
    >>> memory = rmc.initial_memory(config, (2,))
    >>> memory, output = rmc.step(params, config, memory, jnp.ones((2, 5)))
    >>> memory.shape, output.shape
    ((2, 3, 8), (2, 24))
  """
  return _run_steps(
    params, config, memory, x, is_sequence=False, key=key, input_mask=input_mask
  )


def unroll(
  params: Params,
  config: RMCConfig,
  memory: ArrayLike,
  xs: ArrayLike,
  *,
  key: jax.Array | None = None,
  input_mask: ArrayLike | None = None,
  lengths: ArrayLike | None = None,
  resets: ArrayLike | None = None,
  time_major: bool = False,
  reverse: bool = False,
) -> tuple[jax.Array, jax.Array]:
  """Runs a sequence: `M[t], y[t] = step(M[t - 1], x[t])`, but faster than a loop.

  Args:
    params: from `init_params` or `from_sonnet`.
    config: the core's hyperparameters.
    memory: [*batch, N, F]. Its rank determines the number of batch axes.
    xs: [*batch, T, D], or [*batch, T, R, D] for several input rows.
    key: enables dropout, with a new mask at each step. One key, or [*batch] keys.
    input_mask: [*batch, T, R], false for input rows that are absent.
    lengths: [*batch]. The memory stops changing after this many steps, whatever
      the padding holds.
    resets: [*batch, T], true on an episode's first step. The memory returns to
      `initial_memory` before that step.
    time_major: T is the first axis of `xs`, `input_mask`, `resets` and the outputs.
    reverse: run each sequence from its last valid step to its first. The outputs
      stay aligned with the inputs, as in `jax.lax.scan`.

  Returns:
    The final memory and the outputs, [*batch, T, output_size].

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4)
    >>> params = rmc.init_params(jax.random.key(0), config, (5,))
    >>> memory = rmc.initial_memory(config, (2,))
    >>> memory, outputs = rmc.unroll(params, config, memory, jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 24)
  """
  return _run_steps(
    params,
    config,
    memory,
    xs,
    is_sequence=True,
    key=key,
    input_mask=input_mask,
    lengths=lengths,
    resets=resets,
    time_major=time_major,
    reverse=reverse,
  )


def trace(
  params: Params, config: RMCConfig, memory: ArrayLike, xs: ArrayLike, **kwargs: Any
) -> Trace:
  """Runs `unroll`, and returns the attention weights, gates and memory of every step.

  Args:
    params: as for `unroll`.
    config: as for `unroll`.
    memory: as for `unroll`.
    xs: as for `unroll`.
    **kwargs: the keyword arguments of `unroll`.

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4)
    >>> params = rmc.init_params(jax.random.key(0), config, (5,))
    >>> memory = rmc.initial_memory(config, (2,))
    >>> rmc.trace(params, config, memory, jnp.ones((2, 7, 5))).attention.shape
    (2, 7, 1, 2, 3, 4)
  """
  return _run_steps(
    params, config, memory, xs, is_sequence=True, return_trace=True, **kwargs
  )[1]

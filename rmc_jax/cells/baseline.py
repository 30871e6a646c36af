"""The base class of the baselines, which flatten each step's input to a vector."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells.base import Cell, get_or_init_params
from rmc_jax.core import Params, scan
from rmc_jax.core.config import COMPUTE_DTYPES
from rmc_jax.core.layout import run_recurrence
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.core.params import check_param_shapes
from rmc_jax.validation import check_choice


@dataclasses.dataclass(frozen=True)
class Scan:
  """Scans a body of `rmc_jax.core.scan` over one call's steps, with their `masks`."""

  masks: SequenceMasks
  is_sequence: bool
  compute_dtype: DTypeLike | None

  def __call__(
    self, body: scan.Body, params: Params, carry: Any, xs: Any, defer_grads: bool = True
  ) -> tuple[Any, Any]:
    args = body, self.compute_dtype, params, carry, xs, self.masks
    if not self.is_sequence:
      return scan.apply_single_step(*args)
    return (scan.scan_with_deferred_grads if defer_grads else scan.scan_steps)(*args)


def run_stack(
  run_layer: Callable[[Params, jax.Array, jax.Array], tuple[jax.Array, jax.Array]],
  params: Params,
  state: jax.Array,
  xs: jax.Array,
) -> tuple[jax.Array, jax.Array]:
  """Runs layers that each read `xs` and the layer below, and concatenates them all.

  Args:
    run_layer: maps a layer's parameters, state and inputs to its state and outputs.
    params: has "layer_0", "layer_1" and so on.
    state: [B, layers, ...].
    xs: [T, B, I].
  """
  states: list[jax.Array] = []
  outputs: list[jax.Array] = []
  for index in range(state.shape[1]):
    inputs = jnp.concatenate([xs, *outputs[-1:]], -1)
    final_state, hs = run_layer(params[f"layer_{index}"], state[:, index], inputs)
    states.append(final_state)
    outputs.append(hs)
  return jnp.stack(states, 1), jnp.concatenate(outputs, -1)


class Baseline(Cell, kw_only=True):  # type: ignore[call-arg]
  """A cell that implements `initial_state`, `make_params` and `apply_sequence`.

  Attributes:
    compute_dtype: "bfloat16" multiplies matrices in that dtype.
  """

  compute_dtype: DTypeLike | None = None

  def __post_init__(self) -> None:
    check_choice("compute_dtype", self.compute_dtype, COMPUTE_DTYPES)
    super().__post_init__()

  def make_params(self, input_size: int, key: jax.Array) -> Params:
    raise NotImplementedError

  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    """Returns the final state [B, ...] and outputs [T, B, O] for `xs` [T, B, I]."""
    raise NotImplementedError

  def run(
    self, state: jax.Array, xs: jax.Array, is_sequence: bool, **kwargs: Any
  ) -> tuple[jax.Array, jax.Array]:
    batch_rank = xs.ndim - self.input_rank - is_sequence
    input_size = math.prod(xs.shape[-self.input_rank :])

    def run_time_major(
      params: Params, state: jax.Array, xs: jax.Array, masks: SequenceMasks
    ) -> tuple[jax.Array, jax.Array]:
      final_state, outputs = self.apply_sequence(
        params,
        state.astype(xs.dtype),
        jax.lax.collapse(xs, 2),
        Scan(masks, is_sequence, self.compute_dtype),
      )
      return final_state.astype(state.dtype), outputs.astype(state.dtype)

    params = self._get_checked_params(input_size)
    return run_recurrence(
      run_time_major,
      params,
      state,
      xs,
      batch_rank=batch_rank,
      is_sequence=is_sequence,
      **kwargs,
    )

  @nn.nowrap
  def init_dense(self, key: jax.Array, input_size: int, output_size: int) -> Params:
    """Initializes a dense layer with `kernel_init` and `param_dtype`."""
    return {
      "kernel": self.kernel_init(key, (input_size, output_size), self.param_dtype),
      "bias": jnp.zeros(output_size, self.param_dtype),
    }

  @nn.nowrap
  def init_split_layer(
    self, key: jax.Array, input_size: int, recurrent_size: int, output_size: int
  ) -> Params:
    """Initializes a dense layer whose input kernel can be applied outside the scan."""
    layer = self.init_dense(key, input_size + recurrent_size, output_size)
    return {  # A kernel may be boxed in `nn.Partitioned`.
      "input_kernel": jax.tree.map(lambda a: a[:input_size], layer["kernel"]),
      "kernel": jax.tree.map(lambda a: a[input_size:], layer["kernel"]),
      "bias": layer["bias"],
    }

  @nn.nowrap
  def _get_checked_params(self, input_size: int) -> Params:
    make = functools.partial(self.make_params, input_size)
    params = get_or_init_params(self, make)
    expected = jax.eval_shape(lambda: nn.meta.unbox(make(jax.random.key(0))))
    description = f"{type(self).__name__} and input_size={input_size}"
    check_param_shapes(params, expected, description)
    return params

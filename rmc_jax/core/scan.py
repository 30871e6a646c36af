"""A scan whose weight gradients are each one matrix product over all steps.

A plain `lax.scan` adds a whole kernel-sized gradient at every step, which is most of
the work when a step has few rows. Here the kernels are constants of the scan. Their
tangents, `input @ d_kernel` for all steps at once, enter it as a sequence, and JAX
transposes that into one product after the backward scan. This is a `custom_jvp`, so
forward mode and higher derivatives still work.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.core import layers
from rmc_jax.core.params import Params

# (params, dense, carry, x, masks) -> (carry, y). It may close over no traced array,
# and must use the dense layers of `params` through `dense` alone.
Body = Callable[[Params, layers.Dense, Any, Any, Any], tuple[Any, Any]]


def _is_saveable(primitive: Any, *_: Any, **__: Any) -> bool:
  """The checkpoint policy: elementwise results are recomputed, not saved."""
  return primitive.name in ("dot_general", "reduce_sum", "reduce_max", "rsqrt")


def apply_single_step(
  body: Body, dtype: DTypeLike | None, params: Params, carry: Any, xs: Any, masks: Any
) -> tuple[Any, Any]:
  """Equals `scan_steps` on a sequence of length 1, with no loop."""
  first_step = jax.tree.map(lambda a: a[0], (xs, masks))
  carry, y = body(params, layers.bind_dense_layers(params, dtype), carry, *first_step)
  return carry, jax.tree.map(lambda a: a[None], y)


def scan_steps(
  body: Body,
  dtype: DTypeLike | None,
  params: Params,
  carry: Any,
  xs: Any,
  masks: Any,
  *,
  remat: bool = False,
) -> tuple[Any, Any]:
  """Scans `body` over `xs` and `masks`; the latter have no derivative.

  With `remat`, the backward pass stores nothing but each step's carry.
  """

  @functools.partial(
    jax.checkpoint, prevent_cse=False, policy=None if remat else _is_saveable
  )
  def apply_body(carry: Any, scanned: Any) -> tuple[Any, Any]:
    return body(params, layers.bind_dense_layers(params, dtype), carry, *scanned)

  return jax.lax.scan(apply_body, carry, (xs, masks))


@jax.custom_jvp
def _add_tangent(y: jax.Array, zero: jax.Array) -> jax.Array:
  """Returns `y + zero` without materializing `zero`, whose tangent is added."""
  del zero
  return y


_add_tangent.defjvp(lambda primals, tangents: (primals[0], tangents[0] + tangents[1]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def scan_with_deferred_grads(
  body: Body, dtype: DTypeLike | None, params: Params, carry: Any, xs: Any, masks: Any
) -> tuple[Any, Any]:
  """Equals `scan_steps`, with weight gradients formed after the backward scan."""
  return scan_steps(body, dtype, params, carry, xs, masks)


@scan_with_deferred_grads.defjvp
def _compute_deferred_jvp(
  body: Body, dtype: DTypeLike | None, primals: Any, tangents: Any
) -> tuple[Any, Any]:
  constant_params, carry, xs, masks = primals
  names: list[str] = []

  def apply_body(params: Params, carry: Any, scanned: Any) -> tuple[Any, Any]:
    x, masks, zeros = scanned
    layer_inputs: list[jax.Array] = []
    names.clear()

    def dense(name: str, x: jax.Array) -> jax.Array:
      y = layers.dense(constant_params[name], x, dtype)
      if zeros is not None:
        y = _add_tangent(y, zeros[len(layer_inputs)])
      names.append(name)
      layer_inputs.append(x)
      return y

    carry, y = body(params, dense, carry, x, masks)
    return carry, (y, layer_inputs)

  def scan(params: Params, carry: Any, xs: Any, zeros: Any) -> tuple[Any, Any]:
    step = functools.partial(apply_body, params)
    carry, (ys, layer_inputs) = jax.lax.scan(step, carry, (xs, masks, zeros))
    return (carry, ys), layer_inputs

  _, shapes = jax.eval_shape(scan, constant_params, carry, xs, None)
  zeros = [
    jnp.zeros_like(x, shape=(*x.shape[:-1], len(constant_params[name]["bias"])))
    for name, x in zip(names, shapes, strict=True)
  ]
  result, linear_map, layer_inputs = jax.linearize(
    scan, constant_params, carry, xs, zeros, has_aux=True
  )
  d_outputs = [
    layers.dense(tangents[0][name], x, dtype)
    for name, x in zip(names, layer_inputs, strict=True)
  ]
  return result, linear_map(*tangents[:3], d_outputs)

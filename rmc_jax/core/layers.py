"""The dense layer, layer norm and dropout that the core is made of."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.core.params import Params

# Applies the dense layer of a given name to an array.
Dense = Callable[[str, jax.Array], jax.Array]

_EPSILON = 1e-5  # Sonnet's.


def contract(subscripts: str, *arrays: jax.Array, dtype: DTypeLike | None) -> jax.Array:
  """Computes an einsum in `dtype`, accumulating in the first array's dtype."""
  operands = [a.astype(dtype or a.dtype) for a in arrays]
  return jnp.einsum(subscripts, *operands, preferred_element_type=arrays[0].dtype)


def dense(layer: Params, x: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
  """Computes `x @ kernel + bias` over the last axis, multiplying in `dtype`."""
  # XLA's CPU backend is slower at the gradients of a product with batch axes.
  flat = x.reshape(-1, x.shape[-1])
  y = contract("bi,io->bo", flat, layer["kernel"], dtype=dtype) + layer["bias"][None]
  return y.reshape(*x.shape[:-1], y.shape[-1])


def bind_dense_layers(params: Params, dtype: DTypeLike | None) -> Dense:
  """Returns a function that applies a dense layer of `params` by its name."""
  return lambda name, x: dense(params[name], x, dtype)


def _standardize(x: jax.Array) -> tuple[jax.Array, jax.Array]:
  centered = x - x.mean(-1, keepdims=True)
  inverse_std = jax.lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + _EPSILON)
  return centered * inverse_std, inverse_std


@jax.custom_jvp
def standardize(x: jax.Array) -> jax.Array:
  """Gives each row mean 0 and variance 1."""
  return _standardize(x)[0]


@standardize.defjvp
def _standardize_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
  # Written in terms of the result, so that the backward pass has no other residual.
  (y, inverse_std), (dx,) = _standardize(*primals), tangents
  shift = dx.mean(-1, keepdims=True) + y * (y * dx).mean(-1, keepdims=True)
  return y, inverse_std * (dx - shift)


def layer_norm(layer: Params, x: jax.Array) -> jax.Array:
  """Applies layer normalization over the last axis."""
  scale, bias = (jax.lax.broadcast_to_rank(layer[n], x.ndim) for n in ("scale", "bias"))
  return standardize(x) * scale + bias


def dropout(key: jax.Array | None, rate: float, x: jax.Array) -> jax.Array:
  """Applies dropout, unless `key` is None. B keys split `x` into B equal examples."""
  if key is None or not rate:
    return x
  if key.ndim:
    drop_per_example = jax.vmap(lambda key, x: dropout(key, rate, x))
    return drop_per_example(key, x.reshape(key.shape[0], -1)).reshape(x.shape)
  return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def fold_in(key: jax.Array | None, data: int | jax.Array) -> jax.Array | None:
  """`jax.random.fold_in` for None, one key, or an array of them."""
  if key is None:
    return None
  return jax.vmap(jax.random.fold_in, (0, None))(key.ravel(), data).reshape(key.shape)

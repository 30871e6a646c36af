"""Validates the inputs of a trained model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.errors import UsageError


def _check_shape(
  inputs: Any, axes: tuple[str, ...], shape: tuple[int, ...]
) -> jax.Array:
  array = jnp.asarray(inputs)
  if array.ndim < len(axes) or array.shape[len(axes) :] != shape:
    expected = ", ".join(map(str, axes + shape))
    raise UsageError(f"inputs must have shape [{expected}], got {array.shape}")
  return array


def as_floats(inputs: Any, axes: tuple[str, ...], shape: tuple[int, ...]) -> jax.Array:
  """Returns `inputs` as floats [*axes, *shape]. The named `axes` have any size."""
  return _check_shape(inputs, axes, shape).astype(float)


def as_symbols(
  inputs: Any, axes: tuple[str, ...], count: int, shape: tuple[int, ...] = ()
) -> jax.Array:
  """Returns `inputs` as integers [*axes, *shape] in [0, count)."""
  array = _check_shape(inputs, axes, shape)
  if not jnp.issubdtype(array.dtype, jnp.integer):
    raise UsageError(f"inputs must be integers, got {array.dtype}")
  if not isinstance(array, jax.core.Tracer):  # JAX does not check index bounds.
    values = np.asarray(inputs)
    if (invalid := values[(values < 0) | (values >= count)]).size:
      raise UsageError(f"inputs must be from 0 to {count - 1}, got {invalid[0]}")
  return array

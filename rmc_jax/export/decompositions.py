"""Equivalents of the primitives that jax2onnx 0.13 or ONNX Runtime cannot handle."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


def _stack(*arrays: jax.Array, axis: int) -> jax.Array:
  return jnp.concatenate([jnp.expand_dims(array, axis) for array in arrays], axis)


def _unstack(x: jax.Array, *, axis: int) -> list[jax.Array]:
  return [jnp.squeeze(part, axis) for part in jnp.split(x, x.shape[axis], axis)]


def _tile(x: jax.Array, *, reps: Sequence[int]) -> jax.Array:
  for axis, count in enumerate(reps):
    x = jnp.concatenate([x] * count, axis)
  return x


def _pad_edges(x: jax.Array, value: jax.Array, *, padding_config: Any) -> jax.Array:
  for axis, (low, high, _) in enumerate(padding_config):
    before, after = (
      [jnp.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value)] if size else []
      for size in (low, high)
    )
    x = jnp.concatenate([*before, x, *after], axis)
  return x


def _concatenate_nonempty(*arrays: jax.Array, dimension: int) -> jax.Array:
  """Leaves empty arrays unused, since a size of 0 means "unchanged" to Reshape."""
  nonempty = [array for array in arrays if array.shape[dimension] != 0]
  return jnp.concatenate(nonempty or arrays[:1], dimension)


def _select_booleans(mask: jax.Array, if_false: Any, if_true: Any) -> jax.Array:
  return (mask & if_true) | (~mask & if_false)


def find_decomposition(equation: Any) -> Callable[..., Any] | None:
  """Returns a function of the equation's operands and parameters, or None."""
  match equation.primitive.name:
    case "stack":
      return _stack
    case "unstack":
      return _unstack
    case "tile":
      return _tile
    case "concatenate" if any(0 in atom.aval.shape for atom in equation.invars):
      return _concatenate_nonempty
    case "pad" if all(
      low >= 0 and high >= 0 and not interior
      for low, high, interior in equation.params["padding_config"]
    ):
      return _pad_edges
    case "select_n" if all(atom.aval.dtype == bool for atom in equation.invars):
      return _select_booleans
  return None

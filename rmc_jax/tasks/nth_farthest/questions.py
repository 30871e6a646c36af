"""Encodes questions about a user's own vectors as the model's inputs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rmc_jax.errors import UsageError


class Answer(NamedTuple):
  """The answers to a batch of questions. Each field has the batch's shape.

  Attributes:
    prediction: the index of the vector that the model selects.
    probability: the model's probability of `prediction`.
    exact: the index that sorting the Euclidean distances gives. Among equal distances
      the lower index counts as farther.
  """

  prediction: np.ndarray
  probability: np.ndarray
  exact: np.ndarray


def check_vectors(vectors: ArrayLike, count: int, dimension: int) -> np.ndarray:
  """Returns `vectors` as finite float64 [..., count, dimension]."""
  try:
    array = np.asarray(vectors).astype(float, casting="same_kind")
  except (TypeError, ValueError) as error:
    raise UsageError(f"vectors must be an array of real numbers: {error}") from None
  if array.shape[-2:] != (count, dimension):
    raise UsageError(
      f"the model was trained on {count} vectors of {dimension} coordinates, got shape "
      f"{array.shape}. For another size, train experiments.nth_farthest with "
      "--config.data.num_vectors and --config.data.dimension"
    )
  for index in np.argwhere(~np.isfinite(array))[:1].tolist():
    raise UsageError(f"vectors{index} must be finite, got {array[*index]}")
  return array


def check_integers(name: str, values: ArrayLike, first: int, last: int) -> np.ndarray:
  """Returns `values` as an array of integers from `first` to `last`."""
  array = np.asarray(values)
  is_integer = array.dtype.kind in "iu"
  invalid = array[(array < first) | (array > last)] if is_integer else array.ravel()
  for value in invalid[:1].tolist():
    raise UsageError(f"{name} must be an integer from {first} to {last}, got {value!r}")
  return array.astype(int)


def _reduce_exponents(vectors: np.ndarray) -> np.ndarray:
  """Scales each set exactly, so that squares neither overflow nor underflow."""
  _, exponents = np.frexp(np.abs(vectors).max((-2, -1), keepdims=True))
  return np.ldexp(vectors, -exponents)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
  """Makes each set [B, K, D] resemble training data, keeping the order of distances.

  A fixed rotation spreads a dominant coordinate over all of them. A translation centers
  each coordinate's range, and one factor gives the variance of K uniform samples.
  """
  count, dimension = vectors.shape[1:]
  rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension,) * 2))
  vectors = _reduce_exponents(vectors - vectors[:, :1]) @ rotation
  vectors -= (vectors.min(1, keepdims=True) + vectors.max(1, keepdims=True)) / 2
  variance = vectors.var(1, keepdims=True).mean(2, keepdims=True)
  return vectors * np.sqrt((1 - 1 / count) / 3 / np.where(variance > 0, variance, 1))


def encode_questions(vectors: np.ndarray, n: np.ndarray, m: np.ndarray) -> np.ndarray:
  """Returns inputs [B, K, D + 3K] for `vectors` [B, K, D], labeled by their indices."""
  count = vectors.shape[1]
  indices = np.broadcast_arrays(np.arange(count), n[:, None] - 1, m[:, None])
  codes = [np.eye(count, dtype=np.float32)[index] for index in indices]
  return np.concatenate([vectors, *codes], -1, dtype=np.float32)


def solve_questions(vectors: np.ndarray, n: np.ndarray, m: np.ndarray) -> np.ndarray:
  """Returns the exact answers [B] for `vectors` [B, K, D]."""
  rows = np.arange(len(vectors))
  distances = np.square(_reduce_exponents(vectors - vectors[rows, m][:, None])).sum(-1)
  return np.argsort(-distances, stable=True)[rows, n - 1]

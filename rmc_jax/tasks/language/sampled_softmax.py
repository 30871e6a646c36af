"""Sampled softmax: a training loss that estimates the normalizer from a sample."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rmc_jax.core.layers import contract


def compute_inclusion_probabilities(counts: np.ndarray, size: int) -> np.ndarray:
  """Returns each word's probability of being in a sample of `size` < V words.

  It is proportional to the count to the power 0.75, and capped at 1.
  """
  weights = (counts + 1.0) ** 0.75
  # If the k heaviest words are capped, the others divide the remaining size - k.
  tail_sums = np.cumsum(np.sort(weights))[::-1][:size]
  return np.minimum(1, weights * np.max((size - np.arange(size)) / tail_sums))


def sample_words(probabilities: np.ndarray, offset: jax.Array) -> jax.Array:
  """Returns a systematic sample, given an `offset` that is uniform on [0, 1)."""
  edges = np.cumsum(probabilities)
  return jnp.searchsorted(edges[:-1], np.arange(round(edges[-1])) + offset, "right")


def compute_sampled_cross_entropies(
  hidden: jax.Array,
  embedding: jax.Array,
  bias: jax.Array,
  targets: jax.Array,
  *,
  probabilities: np.ndarray,
  offset: jax.Array,
  dtype: DTypeLike | None = None,
) -> jax.Array:
  """Estimates the cross-entropies of `hidden @ embedding.T + bias`.

  The target's term of the normalizer is exact. Every other word of the sample is
  divided by its inclusion probability, which makes the normalizer unbiased.

  Args:
    hidden: [batch, T, d].
    embedding: [V, d].
    bias: [V].
    targets: [batch, T].
    probabilities: [V], from `compute_inclusion_probabilities`.
    offset: selects the sample, which all tokens share.
    dtype: the dtype of the matrix product, if not that of `hidden`.
  """
  words = sample_words(probabilities, offset)
  rows, flat_targets = hidden.reshape(-1, hidden.shape[-1]), targets.ravel()
  target_logits = jnp.sum(rows * embedding[flat_targets], 1) + bias[flat_targets]
  logits = contract("nd,vd->nv", rows, embedding[words], dtype=dtype)
  logits += (bias - np.log(probabilities))[words]
  logits = jnp.where(words == flat_targets[:, None], -jnp.inf, logits)
  max_logits = jax.lax.stop_gradient(jnp.maximum(logits.max(1), target_logits))
  normalizers = jnp.exp(logits - max_logits[:, None]).sum(1) + jnp.exp(
    target_logits - max_logits
  )
  return (jnp.log(normalizers) + max_logits - target_logits).reshape(targets.shape)

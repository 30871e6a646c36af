"""The exact softmax loss over a large vocabulary, a chunk of tokens at a time."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.core.layers import contract


def _exponentiate(
  hidden: jax.Array, table: jax.Array, dtype: DTypeLike | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Returns unnormalized probabilities [n, V], their sums, and log-normalizers."""
  logits = contract("nd,vd->nv", hidden, table, dtype=dtype)
  max_logits = jax.lax.stop_gradient(logits.max(1))
  scores = jnp.exp(logits - max_logits[:, None])
  sums = scores.sum(1)
  return scores, sums, jnp.log(sums) + max_logits


def _compute_log_normalizers(
  dtype: DTypeLike | None, hidden: jax.Array, table: jax.Array
) -> jax.Array:
  return jax.lax.map(lambda chunk: _exponentiate(chunk, table, dtype)[2], hidden)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_normalizers(
  dtype: DTypeLike | None, hidden: jax.Array, table: jax.Array, weights: jax.Array
) -> jax.Array:
  """Returns the weighted sum of log-normalizers, for `hidden` [chunks, n, d]."""
  return jnp.sum(_compute_log_normalizers(dtype, hidden, table) * weights)


@_sum_normalizers.defjvp
def _sum_normalizers_jvp(
  dtype: DTypeLike | None, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
  # The result is a scalar, so its gradient can be formed while each chunk's logits
  # are live. They are then neither stored nor recomputed.
  hidden, table, weights = primals

  def add_chunk(d_table: jax.Array, chunk: Any) -> tuple[jax.Array, Any]:
    hidden, weights = chunk
    scores, sums, log_normalizers = _exponentiate(hidden, table, dtype)
    scale = (weights / sums)[:, None]
    d_table += contract("nv,nd->vd", scores, hidden * scale, dtype=dtype)
    return d_table, (
      contract("nv,vd->nd", scores, table, dtype=dtype) * scale,
      log_normalizers,
    )

  d_table, (d_hidden, log_normalizers) = jax.lax.scan(
    add_chunk, jnp.zeros_like(table), (hidden, weights)
  )
  products = map(
    jnp.multiply, (d_hidden, d_table, log_normalizers), tangents, strict=True
  )
  return jnp.sum(log_normalizers * weights), sum(map(jnp.sum, products))  # type: ignore[return-value]


def _split_into_chunks(array: jax.Array, chunk_size: int) -> jax.Array:
  """Pads the first axis with zeros, and splits it into equal chunks."""
  chunks = -(-len(array) // chunk_size)
  padding = [(0, -len(array) % chunks)] + [(0, 0)] * (array.ndim - 1)
  return jnp.pad(array, padding).reshape(chunks, -1, *array.shape[1:])


def _fold_bias(
  hidden: jax.Array, embedding: jax.Array, bias: jax.Array, targets: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Returns factors [n, d + 1] and [V, d + 1] of the logits, and target logits [n]."""
  chex.assert_shape(targets, hidden.shape[:-1])
  hidden, targets = hidden.reshape(-1, hidden.shape[-1]), targets.ravel()
  target_logits = jnp.sum(hidden * embedding[targets], 1) + bias[targets]
  # As a column of the table, the bias needs no separate pass over the logits.
  rows = jnp.column_stack([hidden, jnp.ones_like(target_logits)])
  return rows, jnp.column_stack([embedding, bias]), target_logits


def sum_cross_entropies(
  hidden: jax.Array,
  embedding: jax.Array,
  bias: jax.Array,
  targets: jax.Array,
  weights: jax.Array,
  *,
  chunk_size: int,
  dtype: DTypeLike | None = None,
) -> jax.Array:
  """Returns the weighted sum of the cross-entropies of `hidden @ embedding.T + bias`.

  Args:
    hidden: [..., d].
    embedding: [V, d].
    bias: [V].
    targets: [...], token IDs.
    weights: [...], 0 for padding.
    chunk_size: the maximum number of tokens with live logits, forward or backward.
    dtype: the dtype of the matrix product, if not that of `hidden`.
  """
  chex.assert_equal_shape([targets, weights])
  rows, table, target_logits = _fold_bias(hidden, embedding, bias, targets)
  weights = weights.ravel().astype(hidden.dtype)
  normalizers = _sum_normalizers(
    dtype,
    _split_into_chunks(rows, chunk_size),
    table,
    _split_into_chunks(weights, chunk_size),
  )
  return normalizers - jnp.sum(target_logits * weights)


def compute_cross_entropies(
  hidden: jax.Array,
  embedding: jax.Array,
  bias: jax.Array,
  targets: jax.Array,
  *,
  chunk_size: int,
  dtype: DTypeLike | None = None,
) -> jax.Array:
  """Returns per-token losses, for evaluation. Its gradient stores all logits."""
  rows, table, target_logits = _fold_bias(hidden, embedding, bias, targets)
  log_normalizers = _compute_log_normalizers(
    dtype, _split_into_chunks(rows, chunk_size), table
  )
  return (log_normalizers.ravel()[: len(rows)] - target_logits).reshape(targets.shape)

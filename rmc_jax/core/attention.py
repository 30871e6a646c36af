"""Multi-head attention among memory slots and input rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.core.config import RMCConfig
from rmc_jax.core.layers import contract


class Heads(NamedTuple):
  """Queries [B, H, Q, K], keys [B, H, S, K] and values [B, H, S, V]."""

  queries: jax.Array
  keys: jax.Array
  values: jax.Array


def _make_attention_mask(
  config: RMCConfig, row_count: int, input_mask: jax.Array | None, is_last_block: bool
) -> jax.Array | None:
  """Returns which row may attend to which, [B or 1, N + R, N + R], or None for all.

  Args:
    config: the core's hyperparameters.
    row_count: N + R.
    input_mask: [B, R], false for absent input rows, or None.
    is_last_block: whether no slot reads this block's input rows, so that they may
      attend to the slots even without `slot_attention`.
  """
  if config.slot_attention and input_mask is None and not config.addressed_gates:
    return None
  diagonal = np.eye(row_count, dtype=bool)[None]
  is_input = np.arange(row_count) >= config.mem_slots
  allowed = is_input | (is_input[:, None] & is_last_block) | config.slot_attention
  mask = jnp.asarray(allowed)[None]
  if input_mask is not None:
    padding = ((0, 0), (config.mem_slots, 0))
    mask &= jnp.pad(input_mask, padding, constant_values=True)[:, None]
  if not config.addressed_gates:
    return mask | diagonal
  # Queries start equal to keys, so each row's largest logit would be on itself. A row
  # with no other to attend to keeps itself, or its softmax would be NaN.
  mask &= ~diagonal
  return mask | (diagonal & ~mask.any(-1, keepdims=True))


def make_attention_bias(
  config: RMCConfig, row_count: int, input_mask: jax.Array | None, is_last_block: bool
) -> jax.Array | None:
  """Returns what is added to the logits, [B or 1, N + R, N + R], or None for nothing.

  It is -inf where a row may not attend to another. The arguments are those of
  `_make_attention_mask`.
  """
  mask = _make_attention_mask(config, row_count, input_mask, is_last_block)
  if mask is None and not config.balanced_attention:
    return None
  bias = np.zeros((1, row_count, row_count))
  if config.balanced_attention:
    bias[:, : config.mem_slots, config.mem_slots :] = np.log(config.mem_slots)
  return jnp.where(True if mask is None else mask, bias, -np.inf)


def split_heads(config: RMCConfig, groups: list[jax.Array], query_count: int) -> Heads:
  """Joins groups of rows, and keeps the queries of the first `query_count` rows.

  Args:
    config: the core's hyperparameters.
    groups: each [B, rows, H * (2K + V)]: every head's query, key and value in turn.
    query_count: Q.
  """
  key_size = config.key_width

  def split_group(group: jax.Array) -> list[jax.Array]:
    heads = group.reshape(
      *group.shape[:2], config.num_heads, 2 * key_size + config.head_size
    )
    return jnp.split(heads.swapaxes(1, 2), [key_size, 2 * key_size], axis=-1)

  # Splitting before joining lets XLA write each part once, already transposed.
  q, k, v = zip(*map(split_group, groups), strict=True)
  queries = jnp.concatenate(q[: 1 + (query_count > q[0].shape[2])], 2)
  return Heads(
    queries[:, :, :query_count], jnp.concatenate(k, 2), jnp.concatenate(v, 2)
  )


def attend(
  config: RMCConfig, heads: Heads, bias: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Computes softmax(q kᵀ / √K + bias) v, for a `bias` [B or 1, Q, S].

  Returns:
    The joined heads [B * Q, F], the weights [B, H, Q, S], and q kᵀ / √K.
  """
  dtype = config.compute_dtype
  logits = contract("bhqk,bhsk->bhqs", heads.queries, heads.keys, dtype=dtype)
  logits *= config.key_width**-0.5
  weights = jax.nn.softmax(
    logits if bias is None else logits + bias[:, None].astype(logits.dtype)
  )
  attended = contract("bhqs,bhsv->bhqv", weights, heads.values, dtype=dtype)
  return attended.swapaxes(1, 2).reshape(-1, config.width), weights, logits

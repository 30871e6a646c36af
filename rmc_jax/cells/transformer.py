"""A causal Transformer with sliding-window attention, as a recurrent cell.

Shapes: B examples, T steps, W cached steps, H heads of size K. Attention runs on N
chunks of C queries, each over S = W + C keys.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rmc_jax.cells.residual import ResidualCell
from rmc_jax.core import layers
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_size

_ROTARY_BASE = 10_000.0


def _apply_rotary_embedding(x: jax.Array, first_position: int, axis: int) -> jax.Array:
  """Rotates `x` by its position. An odd K leaves one feature unrotated.

  Args:
    x: [..., steps, K] if `axis` is -1, or [..., K, steps] if it is -2.
    first_position: that of the first step.
    axis: the axis of size K.
  """
  half, step_count = x.shape[axis] // 2, x.shape[-3 - axis]
  # Constants, since XLA's CPU backend would recompute the sines for every head.
  xp: Any = jnp if jax.export.is_symbolic_dim(step_count) else np
  frequencies = _ROTARY_BASE ** (-np.arange(half) / half)
  angles = xp.outer(first_position + xp.arange(step_count), frequencies)
  angles = xp.expand_dims(angles.swapaxes(-1, axis), tuple(range(x.ndim - 2)))
  cos, sin = xp.cos(angles).astype(x.dtype), xp.sin(angles).astype(x.dtype)
  real, imaginary, unrotated = jnp.split(x, [half, 2 * half], axis)
  return jnp.concatenate(
    [real * cos - imaginary * sin, real * sin + imaginary * cos, unrotated], axis
  )


def _is_one_chunk(step_count: int, window: int) -> bool:
  return jax.export.is_symbolic_dim(step_count) or 2 * step_count <= 3 * window


def _split_chunks(
  queries: jax.Array, contexts: list[jax.Array], window: int
) -> tuple[jax.Array, list[jax.Array]]:
  """Splits `queries` [B, T, ...] and `contexts` [B, W + T, ...] into chunks.

  Returns:
    [B, N, C, ...] and [B, N, W + C, ...]. A long sequence has C = W, so that the cost
    of attention is linear in T.
  """
  step_count = queries.shape[1]
  if _is_one_chunk(step_count, window):
    return queries[:, None], [context[:, None] for context in contexts]

  def split(x: jax.Array) -> jax.Array:
    x = jnp.pad(x, [(0, 0), (0, -step_count % window), *[(0, 0)] * (x.ndim - 2)])
    return x.reshape(x.shape[0], x.shape[1] // window, window, *x.shape[2:])

  return split(queries), [
    jnp.concatenate([chunks[:, :-1], chunks[:, 1:]], 2)
    for chunks in map(split, contexts)
  ]


class TransformerCell(ResidualCell):
  """A decoder-only Transformer whose carry is a bounded key-value cache.

  In each block a step attends to itself and to the previous `cache_size` steps of its
  episode, with rotary position embeddings. `unroll` computes all steps in parallel.

  The carry is [*batch, num_layers, 2 * num_heads * head_size + 1, cache_size]: the keys
  before rotation, the values, and 1 if the entry is occupied. The oldest step is first.

  Attributes:
    num_heads: the number of heads, each of size `features // num_heads`.
    cache_size: the number of earlier steps that each block can attend to.

  The other attributes and the blocks are those of `ResidualCell`.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.TransformerCell(features=8, num_layers=1, cache_size=3))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 8)
  """

  num_heads: int = 4
  cache_size: int = 64

  @classmethod
  def resize_config_values(cls, values: Mapping[str, Any], size: int) -> dict[str, int]:
    return {"features": 2 * values["num_heads"] + size - 1}

  def __post_init__(self) -> None:
    super().__post_init__()
    check_size("num_heads", self.num_heads)
    check_size("cache_size", self.cache_size)
    if self.features < 2 * self.num_heads:  # Rotary embeddings act on pairs.
      raise UsageError(
        f"features={self.features} must be at least twice num_heads={self.num_heads}"
      )

  @property
  def head_size(self) -> int:
    return self.features // self.num_heads

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    entry_size = 2 * self.num_heads * self.head_size + 1
    return jnp.zeros((self.num_layers, entry_size, self.cache_size), dtype)

  @nn.nowrap
  def get_mixer_sizes(self) -> tuple[int, int]:
    width = self.num_heads * self.head_size
    return 3 * width, width

  @nn.nowrap
  def mix_steps(
    self, state: jax.Array, xs: jax.Array, masks: SequenceMasks
  ) -> tuple[jax.Array, jax.Array]:
    step_count, batch_size, _ = xs.shape
    if step_count == 1:
      state, output = self._apply_step(
        state, *jax.tree.map(lambda a: a[0], (xs, masks))
      )
      return state, output[None]
    state = state.swapaxes(1, 2)
    queries, keys_values = jnp.split(xs.swapaxes(0, 1), [xs.shape[-1] // 3], -1)
    keys_values = jnp.concatenate([state[..., :-1], keys_values], 1)
    # The cache continues episode 0, and its empty entries belong to no episode.
    episodes = jnp.zeros((batch_size, step_count), int)
    last_episode = jnp.zeros((batch_size, 1, 1), int)
    if masks.resets is not None:
      episodes = jnp.cumsum(masks.resets.T, 1)
      last_episode = masks.resets.sum(0)[:, None, None]
    episodes = jnp.concatenate([jnp.where(state[..., -1] > 0, 0, -1), episodes], 1)
    attend, window = self._attend, self.cache_size
    if _is_one_chunk(step_count, window):
      # An empty cache would be most of the keys. XLA removes the unused branch if the
      # carry is a constant.
      attended = jax.lax.cond(
        (state[..., -1] > 0).any(),
        attend,
        lambda q, *contexts: attend(q, *(x[:, window:] for x in contexts)),
        *(queries, keys_values, episodes),
      )
    else:
      attended = attend(queries, keys_values, episodes)

    def select_window(x: jax.Array) -> jax.Array:
      if masks.active is None:
        return x[:, step_count:]
      indices = masks.active.sum(0)[:, None] + jnp.arange(window)[None]
      return jnp.take_along_axis(x, indices[..., None], 1)

    is_occupied = select_window(episodes[..., None]) == last_episode
    entries = jnp.where(is_occupied, select_window(keys_values), 0)
    state = jnp.concatenate([entries, is_occupied.astype(entries.dtype)], -1)
    return state.swapaxes(1, 2), attended.swapaxes(0, 1)

  @nn.nowrap
  def _apply_step(
    self, state: jax.Array, x: jax.Array, masks: SequenceMasks
  ) -> tuple[jax.Array, jax.Array]:
    """Makes one step for `x` [B, 3 * H * K], reading the cache in its own layout."""
    window, dtype, width = self.cache_size, self.compute_dtype, x.shape[-1] // 3
    head_shape = x.shape[0], self.num_heads, self.head_size
    cache = masks.apply_resets(state, 0.0)
    q, k, v = (part.reshape(head_shape) for part in jnp.split(x, 3, -1))
    q *= self.head_size**-0.5
    keys = cache[:, :width].reshape(*head_shape, window)
    values = cache[:, width:-1].reshape(*head_shape, window)
    keys = _apply_rotary_embedding(keys, -window, -2)  # The query has position 0.
    logits = layers.contract("bhk,bhkw->bhw", q, keys, dtype=dtype)
    logits = jnp.where(cache[:, -1:] > 0, logits, -jnp.inf)
    logits = jnp.concatenate([logits, (q * k).sum(-1, keepdims=True)], -1)
    weights, own_weight = jnp.split(jax.nn.softmax(logits), [window], -1)
    attended = layers.contract("bhw,bhkw->bhk", weights, values, dtype=dtype)
    entry = jnp.concatenate([x[:, width:], jnp.ones_like(x[:, :1])], -1)
    cache = jnp.concatenate([cache[..., 1:], entry[..., None]], -1)
    output = jax.lax.collapse(attended + own_weight * v, 1)
    return masks.mask_finished(cache, state), output

  @nn.nowrap
  def _attend(
    self, queries: jax.Array, keys_values: jax.Array, episodes: jax.Array
  ) -> jax.Array:
    """Attends from [B, T, H * K] to [B, W + T, 2 * H * K], within `episodes`.

    For a single chunk, the W cached steps may be omitted.
    """
    window, dtype, step_count = self.cache_size, self.compute_dtype, queries.shape[1]
    start = keys_values.shape[1] - step_count
    queries, (keys_values, episodes) = _split_chunks(
      queries, [keys_values, episodes], window
    )
    q, k, v = (
      x.reshape(*x.shape[:3], self.num_heads, self.head_size).swapaxes(2, 3)
      for x in (queries, *jnp.split(keys_values, 2, -1))
    )
    # Logits depend only on differences of positions, so each chunk counts from 0.
    q = _apply_rotary_embedding(q, start, -1) * self.head_size**-0.5
    k = _apply_rotary_embedding(k, 0, -1)
    positions = jnp.arange(episodes.shape[-1])
    distances = (positions[start:, None] - positions[None])[None, None]
    mask = episodes[..., start:, None] == episodes[..., None, :]
    mask &= (distances >= 0) & (distances <= window)
    logits = layers.contract("bnhck,bnhsk->bnhcs", q, k, dtype=dtype)
    weights = jax.nn.softmax(jnp.where(mask[:, :, None], logits, -jnp.inf))
    attended = layers.contract("bnhcs,bnhsk->bnchk", weights, v, dtype=dtype)
    return jax.lax.collapse(jax.lax.collapse(attended, 3), 1, 3)[:, :step_count]

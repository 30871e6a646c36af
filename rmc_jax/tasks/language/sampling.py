"""Autoregressive sampling in constant memory."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.tasks.language.model import Model
from rmc_jax.typing import PyTree

_CHUNK_SIZE = 32  # Tokens per call.


@functools.partial(jax.jit, static_argnames=("model", "top_k", "excluded_token"))
def _decode_chunk(
  model: Model,
  top_k: int,
  excluded_token: int,
  params: PyTree,
  temperature: Any,
  state: PyTree,
  forced_tokens: jax.Array,
) -> tuple[PyTree, jax.Array]:
  """Returns the next tokens: `forced_tokens`, with a sample wherever it is -1."""

  def sample_token(key: jax.Array, hidden: jax.Array) -> jax.Array:
    logits = (
      (params["embedding"] @ hidden + params["bias"]).at[excluded_token].set(-jnp.inf)
    )
    tokens = jnp.arange(len(logits))
    if 0 < top_k < len(logits):
      logits, tokens = jax.lax.top_k(logits, top_k)
    # The Gumbel-max trick. The temperature scales the noise, so 0 is greedy decoding.
    return tokens[
      jnp.argmax(logits + temperature * jax.random.gumbel(key, logits.shape))
    ]

  def decode_step(state: PyTree, forced_tokens: jax.Array) -> tuple[PyTree, jax.Array]:
    carry, token, key = state
    outputs: Any = model.apply({"params": params}, carry, token[None, None])
    carry, hidden = outputs
    key, subkey = jax.random.split(key)
    token = jax.lax.cond(
      forced_tokens < 0, sample_token, lambda *_: forced_tokens, subkey, hidden[0, 0]
    )
    return (carry, token, key), token

  return jax.lax.scan(decode_step, state, forced_tokens)


def sample_tokens(
  model: Model,
  params: PyTree,
  prompt: np.ndarray,
  *,
  excluded_token: int,
  temperature: float,
  top_k: int,
  seed: int,
) -> Iterator[int]:
  """Yields an infinite continuation of a nonempty `prompt`, never `excluded_token`."""
  state = model.first_carry(1), jnp.int32(prompt[0]), jax.random.key(seed)
  for start in itertools.count(1, _CHUNK_SIZE):
    prompt_chunk = prompt[start : start + _CHUNK_SIZE]
    forced_tokens = np.pad(
      prompt_chunk, (0, _CHUNK_SIZE - len(prompt_chunk)), constant_values=-1
    )
    state, tokens = _decode_chunk(
      model, top_k, excluded_token, params, temperature, state, forced_tokens
    )
    yield from np.asarray(tokens)[len(prompt_chunk) :].tolist()

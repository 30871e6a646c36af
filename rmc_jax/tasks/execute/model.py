"""The encoder-decoder model. The encoder's final state initializes the decoder."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rmc_jax.cells import Cell
from rmc_jax.core.layers import fold_in
from rmc_jax.tasks.execute.symbols import COUNT, PAD, START
from rmc_jax.tasks.readout import Readout
from rmc_jax.validation import check_choice, check_number


class Model(nn.Module):
  """Maps symbols [batch, T] to logits [batch, steps, symbols].

  Attributes:
    core: the encoder.
    decoder: a core of the same shape, or None to share the encoder's weights.
    readout: maps each of the decoder's outputs to logits.
    input_scale: multiplies the one-hot inputs.
    decoder_input: "zeros"; "own" for greedy autoregressive decoding; or "teacher"
      for teacher forcing in training, and "own" otherwise.
  """

  core: Cell
  decoder: Cell | None
  readout: Readout
  input_scale: float = 1.0
  decoder_input: str = "zeros"

  def __post_init__(self) -> None:
    check_choice("model.decoder_input", self.decoder_input, ("zeros", "own", "teacher"))
    check_number("model.input_scale", self.input_scale)
    super().__post_init__()

  def __call__(
    self,
    programs: jax.Array,
    steps: int,
    answers: jax.Array | None = None,
    keys: jax.Array | None = None,
  ) -> jax.Array:
    """In training, `answers` enables teacher forcing and `keys` enables dropout."""
    carry = self.encode(
      self.make_initial_carry(len(programs)), programs, fold_in(keys, 0)
    )
    return self.decode(carry, steps, answers, fold_in(keys, 1))

  @nn.nowrap
  def make_initial_carry(self, batch_size: int) -> jax.Array:
    return self.core.initialize_carry(None, (batch_size, COUNT))

  def encode(
    self, carry: jax.Array, programs: jax.Array, keys: jax.Array | None = None
  ) -> jax.Array:
    lengths = (programs != PAD).sum(1)
    return self.core.unroll(carry, self._embed(programs), lengths=lengths, key=keys)[0]

  def decode(
    self,
    carry: jax.Array,
    steps: int,
    answers: jax.Array | None = None,
    keys: jax.Array | None = None,
  ) -> jax.Array:
    start_symbols = jnp.full(len(carry), START)
    if self.decoder_input == "zeros" or self.is_initializing():
      inputs = jnp.zeros((len(carry), steps, COUNT))
    elif self.decoder_input == "teacher" and answers is not None:
      inputs = self._embed(jnp.column_stack([start_symbols, answers[:, :-1]]))
    else:
      decode_greedily = nn.scan(
        Model._decode_step,
        variable_broadcast="params",
        split_rngs={"params": False},
        out_axes=1,
      )
      return decode_greedily(self, (carry, start_symbols, keys), jnp.arange(steps))[1]
    return self.readout((self.decoder or self.core).unroll(carry, inputs, key=keys)[1])

  def _embed(self, symbols: jax.Array) -> jax.Array:
    return jax.nn.one_hot(symbols, COUNT) * self.input_scale

  def _decode_step(self, state: Any, step: jax.Array) -> tuple[Any, jax.Array]:
    carry, previous_symbols, keys = state
    decoder = self.decoder or self.core
    carry, output = decoder(
      carry, self._embed(previous_symbols), key=fold_in(keys, step)
    )
    logits = self.readout(output)
    return (carry, logits.argmax(-1), keys), logits

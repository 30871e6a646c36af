"""A language model with tied input and output embeddings."""

import flax.linen as nn
import jax

from rmc_jax.cells import Cell
from rmc_jax.core.layers import dropout, fold_in
from rmc_jax.core.params import init_kernel


class Model(nn.Module):
  """An embedding, a core, and a projection back to the embedding dimension.

  Attributes:
    core: the recurrent core.
    vocabulary_size: the number of words.
    embedding_size: the embedding dimension.
    input_dropout: the dropout rate of the embeddings.
    output_dropout: the dropout rate of the core's output.
  """

  core: Cell
  vocabulary_size: int
  embedding_size: int
  input_dropout: float = 0.0
  output_dropout: float = 0.0

  @nn.compact
  def __call__(
    self,
    carry: jax.Array,
    tokens: jax.Array,
    resets: jax.Array | None = None,
    keys: jax.Array | None = None,
  ) -> tuple[jax.Array, jax.Array]:
    """Returns the carry, and vectors whose logits are `@ embedding.T + bias`."""
    size = self.embedding_size
    embedding = self.param(
      "embedding",
      nn.initializers.normal(0.5 * size**-0.5),
      (self.vocabulary_size, size),
    )
    self.param("bias", nn.initializers.zeros, (self.vocabulary_size,))
    # The table is scaled like a kernel, and the core expects unit-scale inputs.
    x = dropout(fold_in(keys, 0), self.input_dropout, embedding[tokens] * size**0.5)
    carry, y = self.core.unroll(carry, x, resets=resets, key=fold_in(keys, 1))
    y = dropout(fold_in(keys, 2), self.output_dropout, y)
    return carry, nn.Dense(size, kernel_init=init_kernel, name="projection")(y)

  @nn.nowrap
  def first_carry(self, batch_size: int) -> jax.Array:
    return self.core.initialize_carry(None, (batch_size, self.embedding_size))

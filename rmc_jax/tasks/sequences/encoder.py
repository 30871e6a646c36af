"""Maps a step's numbers and categories to the core's input."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.core.params import init_kernel

_MAX_DEVIATIONS = 100.0  # Clips outliers that the training split did not have.


class ColumnEncoder(nn.Module):
  """Adds a projection of the numbers to an embedding of each category.

  A missing number is replaced by the training mean. A missing or unknown category
  contributes zero.

  Attributes:
    features: the size of the output.
    category_counts: for each column, its number of categories, or 0 for numbers.
    indicator_columns: the columns for which missingness is a further input.
  """

  features: int
  category_counts: tuple[int, ...]
  indicator_columns: tuple[int, ...]

  @nn.compact
  def __call__(self, inputs: jax.Array) -> jax.Array:
    """Maps the output of `Schema.encode_inputs` to [batch, T, features]."""
    counts = np.array(self.category_counts)
    numbers = jnp.nan_to_num(inputs[..., np.flatnonzero(counts == 0)])
    is_missing = jnp.isnan(inputs[..., np.array(self.indicator_columns, int)])
    numbers = jnp.concatenate(
      [numbers.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), is_missing], -1
    )
    outputs = jnp.zeros((*inputs.shape[:-1], self.features))
    if numbers.shape[-1]:
      outputs = nn.Dense(self.features, kernel_init=init_kernel, name="input")(numbers)
    for index in np.flatnonzero(counts):
      count, values = self.category_counts[index], inputs[..., index]
      initializer = nn.initializers.normal(len(counts) ** -0.5)
      embedding = self.param(f"embedding_{index}", initializer, (count, self.features))
      is_known = (values >= 0) & (values < count)
      indices = jnp.where(is_known, values, 0).astype(int)
      outputs += embedding[indices] * is_known[..., None]
    return outputs

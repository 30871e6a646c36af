"""A stateless cell: the ablation that measures the benefit of memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells.baseline import Baseline, Scan
from rmc_jax.core import Params, layers
from rmc_jax.validation import check_size


class MemorylessCell(Baseline):
  """One ReLU layer, `relu(dense(x))`. Its carry is a constant scalar.

  Attributes:
    features: the width of the layer.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.MemorylessCell(features=4))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 4)
  """

  features: int = 256

  def __post_init__(self) -> None:
    check_size("features", self.features)
    super().__post_init__()

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros(1, dtype)  # Not empty, since Orbax cannot save an empty array.

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    return {"layer": self.init_dense(key, input_size, self.features)}

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    return state, jax.nn.relu(layers.dense(params["layer"], xs, self.compute_dtype))

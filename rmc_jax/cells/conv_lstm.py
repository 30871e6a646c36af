"""The convolutional LSTM, the paper's baseline on BoxWorld."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells import lstm
from rmc_jax.cells.baseline import Baseline, Scan
from rmc_jax.core import Params
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_number, check_size


def extract_patches(feature_maps: jax.Array, size: int, stride: int = 1) -> jax.Array:
  """Extracts image patches, [..., rows, columns, size * size * channels].

  A dense layer on these is a convolution with "SAME" padding. On a CPU that is faster,
  and its kernel is a matrix, which SOAP and Muon can take.
  """
  spatial_shape = feature_maps.shape[-3:-1]
  padding = jax.lax.padtype_to_pads(
    spatial_shape, (size, size), (stride, stride), "SAME"
  )
  feature_maps = jnp.pad(
    feature_maps, [(0, 0)] * (feature_maps.ndim - 3) + [*padding, (0, 0)]
  )
  shifted = [
    feature_maps[
      ...,
      row : row + spatial_shape[0] : stride,
      column : column + spatial_shape[1] : stride,
      :,
    ]
    for row in range(size)
    for column in range(size)
  ]
  return jnp.concatenate(shifted, -1)


class ConvLSTMCell(Baseline):
  """Sonnet's ConvLSTM: an LSTM whose input and state are feature maps of one size.

  The gates are those of `LSTMCell`, with convolutions in place of dense layers.

  An input is a feature map in row-major order: [*batch, pixels, channels] with
  `input_rank=2`, or flattened. The carry is [*batch, 2, *shape, features], holding c
  and then h, and the output is h, flattened.

  Attributes:
    features: the state's channels.
    shape: the feature map's height and width.
    kernel_size: the kernel's height and width. An even size pads bottom and right.
    forget_bias: a constant added to the forget gate's logits.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.ConvLSTMCell(features=3, shape=(2, 2)))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 8)))
    >>> outputs.shape
    (2, 7, 12)
  """

  features: int = 64
  shape: tuple[int, int] = (5, 5)
  kernel_size: int = 2
  forget_bias: float = 1.0

  non_config_fields = ("forget_bias",)

  def __post_init__(self) -> None:
    check_size("features", self.features)
    check_size("kernel_size", self.kernel_size)
    if not isinstance(self.shape, tuple) or len(self.shape) != 2:
      raise UsageError(f"shape must be (rows, columns), got {self.shape!r}")
    for side in self.shape:
      check_size(f"each side of shape={self.shape}", side)
    check_number("forget_bias", self.forget_bias)
    super().__post_init__()

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros((2, *self.shape, self.features), dtype)

  @nn.nowrap
  def cpu_tile(self) -> int:
    return max(16, super().cpu_tile() // math.prod(self.shape))

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    pixel_count = math.prod(self.shape)
    channels, remainder = divmod(input_size, pixel_count)
    if remainder:
      raise UsageError(
        f"input_size={input_size} is not divisible by prod(shape)={pixel_count}"
      )
    area, width = self.kernel_size**2, self.features
    return {
      "gates": self.init_split_layer(key, area * channels, area * width, 4 * width)
    }

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    get_patches = functools.partial(extract_patches, size=self.kernel_size)
    feature_maps = xs.reshape(
      *xs.shape[:2], *self.shape, xs.shape[2] // math.prod(self.shape)
    )
    final_state, hs = lstm.run_layer(
      self, params["gates"], state, get_patches(feature_maps), scan, get_patches
    )
    return final_state, jax.lax.collapse(hs, 2)

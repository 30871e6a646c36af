"""An encoder, a core, and heads for the policy and the value."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.cells import Cell
from rmc_jax.cells.conv_lstm import extract_patches
from rmc_jax.core.params import init_kernel
from rmc_jax.errors import UsageError
from rmc_jax.tasks.readout import Readout
from rmc_jax.validation import check_size

_POLICY_SCALE = 0.1  # So that the initial policy is nearly uniform.


class Encoder(nn.Module):
  """Turns observations [..., *shape] into the core's input.

  Attributes:
    shape: the shape of one observation. With three axes it is an image, which is scaled
      to [-1, 1]. Any other is flattened, and not scaled.
    convolutions: each ReLU layer's (channels, kernel size, stride), for images only.
    features: the width of a ReLU layer on the flattened feature map or vector. With 0,
      the core gets each cell of a map as an input row, with its coordinates, and a
      vector as it is.
  """

  shape: tuple[int, ...]
  convolutions: tuple[tuple[int, int, int], ...]
  features: int

  def __post_init__(self) -> None:
    check_size("model.encoder.features", self.features, 0)
    if self.convolutions and not self.is_image:
      raise UsageError(
        "model.encoder.convolutions needs observations [rows, columns, channels], got "
        f"shape {self.shape}; set it to ()"
      )
    for layer in self.convolutions:
      if not isinstance(layer, tuple) or len(layer) != 3:
        raise UsageError(
          "each of model.encoder.convolutions must be (channels, kernel size, stride), "
          f"got {layer!r}"
        )
      for size in layer:
        check_size(f"each size in model.encoder.convolutions {layer}", size)
    super().__post_init__()

  @property
  def is_image(self) -> bool:
    return len(self.shape) == 3

  @property
  def output_rank(self) -> int:
    """The core's `input_rank`."""
    return 2 if self.is_image and not self.features else 1

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    def apply_dense(x: jax.Array, width: int) -> jax.Array:
      flat = nn.Dense(width, kernel_init=init_kernel)(x.reshape(-1, x.shape[-1]))
      return nn.relu(flat).reshape(*x.shape[:-1], width)

    if not self.is_image:
      x = x.reshape(*x.shape[: x.ndim - len(self.shape)], math.prod(self.shape))
      x = x.astype(float)
      return apply_dense(x, self.features) if self.features else x
    x = 2 * x.astype(float) - 1
    for channels, size, stride in self.convolutions:
      x = apply_dense(extract_patches(x, size, stride), channels)
    if self.features:
      return apply_dense(jax.lax.collapse(x, -3), self.features)
    rows, columns = (np.linspace(-1, 1, n, dtype=x.dtype) for n in x.shape[-3:-1])
    coordinates = np.stack(np.meshgrid(columns, rows), -1)
    x = jnp.concatenate([x, jnp.broadcast_to(coordinates, (*x.shape[:-1], 2))], -1)
    return jax.lax.collapse(x, -3, -1)


class Agent(nn.Module):
  """Both methods return the carry, the policy's logits and the value."""

  encoder: Encoder
  core: Cell
  readout: Readout  # Its last output is the value.

  def __call__(
    self, carry: jax.Array, observations: jax.Array, resets: jax.Array | None = None
  ) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One step of a batch. `resets` is true at an episode's first observation."""
    return self._apply_heads(*self.core(carry, self.encoder(observations), resets))

  def unroll(
    self, carry: jax.Array, observations: jax.Array, resets: jax.Array | None = None
  ) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Applies the agent to sequences [batch, T, ...]."""
    inputs = self.encoder(observations)
    return self._apply_heads(*self.core.unroll(carry, inputs, resets=resets))

  @nn.nowrap
  def make_initial_carry(self, batch_size: int) -> jax.Array:
    return self.core.initialize_carry(None, (batch_size, *[1] * self.core.input_rank))

  def _apply_heads(self, carry: jax.Array, outputs: jax.Array) -> Any:
    heads = self.readout(outputs.reshape(-1, outputs.shape[-1]))
    heads = heads.reshape(*outputs.shape[:-1], -1)
    return carry, _POLICY_SCALE * heads[..., :-1], heads[..., -1]

"""Readout heads: the MLPs between a core's output and the logits."""

import functools

import flax.linen as nn
import jax

from rmc_jax.core.params import init_kernel
from rmc_jax.validation import check_size


class Readout(nn.Module):
  """Hidden ReLU layers, followed by a linear layer.

  Attributes:
    outputs: the number of logits.
    width: the width of the hidden layers.
    layers: the number of hidden layers.
    skips: the number of final hidden layers with a residual connection. The first
      layer never has one.
  """

  outputs: int
  width: int = 256
  layers: int = 4
  skips: int = 0

  def __post_init__(self) -> None:
    check_size("model.readout.width", self.width)
    check_size("model.readout.layers", self.layers, 0)
    check_size("model.readout.skips", self.skips, 0)
    super().__post_init__()

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    for layer in range(self.layers):
      y = nn.relu(
        nn.Dense(self.width, kernel_init=init_kernel, name=f"hidden_{layer}")(x)
      )
      x = x + y if layer >= max(1, self.layers - self.skips) else y
    return nn.Dense(self.outputs, kernel_init=init_kernel, name="logits")(x)


class SlotHead(nn.Module):
  """Maps each slot of a flattened memory by the same weights: W s + V relu(U s)².

  The square lets it compute a distance between two vectors that a slot holds.

  Attributes:
    slot_count: the number of slots.
    features: the size of each slot's result.
    width: the width of the hidden layer.
  """

  slot_count: int
  features: int
  width: int

  def __post_init__(self) -> None:
    check_size("model.slot_head.features", self.features)
    check_size("model.slot_head.width", self.width)
    super().__post_init__()

  @nn.compact
  def __call__(self, memory: jax.Array) -> jax.Array:
    """Maps [batch, slot_count * F] to [batch, slot_count * features]."""
    dense = functools.partial(nn.Dense, kernel_init=init_kernel)
    slots = memory.reshape(-1, memory.shape[-1] // self.slot_count)
    hidden = nn.relu(dense(self.width, name="hidden")(slots)) ** 2
    outputs = dense(self.features, name="linear")(slots)
    outputs += dense(self.features, name="output")(hidden)
    return outputs.reshape(-1, self.slot_count * self.features)

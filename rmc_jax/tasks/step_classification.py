"""The model and the predictions of a task that has one class for each time step."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from rmc_jax.cells import Cell
from rmc_jax.tasks.base import CellTask
from rmc_jax.tasks.readout import Readout
from rmc_jax.typing import PyTree


class StepClassifier(nn.Module):
  """An encoder, a core, and a readout head at every step.

  Attributes:
    encoder: maps inputs [batch, T, ...] to the core's inputs [batch, T, D].
    core: the recurrent core.
    readout: maps each output to logits.
    input_skip: whether the readout also sees the step's encoded input.
  """

  encoder: Callable[[jax.Array], jax.Array]
  core: Cell
  readout: Readout
  input_skip: bool = False

  def __call__(
    self,
    carry: jax.Array,
    inputs: jax.Array,
    resets: jax.Array | None = None,
    keys: jax.Array | None = None,
  ) -> tuple[jax.Array, jax.Array]:
    """Returns the last carry and the logits [batch, T, classes]."""
    encoded = self.encoder(inputs)
    carry, outputs = self.core.unroll(carry, encoded, resets=resets, key=keys)
    if self.input_skip:
      outputs = jnp.concatenate([outputs, encoded], -1)
    logits = self.readout(jax.lax.collapse(outputs, 0, 2))
    return carry, logits.reshape(*outputs.shape[:2], -1)


class StepClassification(CellTask):
  """Predicts with a `StepClassifier`. A subclass gives `model` and `input_shape`."""

  model: StepClassifier

  def init_params(self, key: jax.Array) -> PyTree:
    example = self.input_shape()
    inputs = jnp.zeros((1, 1, *example.shape[1:]), example.dtype)
    return self.model.init(key, self.first_state(1), inputs)["params"]

"""The base class of the tasks whose model wraps one cell."""

import abc
import functools
from typing import Any, Self

import jax
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.tasks.inputs import as_floats, as_symbols
from rmc_jax.train.task import Task
from rmc_jax.typing import PyTree


class CellTask(Task):
  """Supplies prediction, input checks and export, given `model` and `input_shape`.

  Attributes:
    model: a Flax module whose `core` is a `Cell`.
    symbol_count: the number of distinct integer inputs, or None if inputs are floats.
    percent_metric: a metric from 0 to 1 that published tables give as a percentage,
      or None for them to give `score` as it is.
    has_variable_length: whether `predict` takes any T, so that an export does too.
  """

  model: Any
  symbol_count: int | None = None
  percent_metric: str | None = None
  has_variable_length: bool = True

  @classmethod
  def from_run(cls, config: ConfigDict, workdir: epath.Path) -> Self:
    """Returns the task of the run in `workdir`, which has the output of `files`."""
    return cls(config)  # type: ignore[call-arg]

  @abc.abstractmethod
  def input_shape(self) -> jax.ShapeDtypeStruct:
    """Returns the shape [T, ...] and the dtype of one example of `predict`'s inputs."""

  def apply_model(self, params: PyTree, *arguments: Any, **options: Any) -> Any:
    return self.model.apply({"params": params}, *arguments, **options)

  def compute_logits(self, params: PyTree, state: jax.Array, inputs: PyTree) -> Any:
    """Returns the last state, and logits [batch, T, classes] for [batch, T, ...]."""
    return self.apply_model(params, state, inputs)

  def cpu_tile(self) -> int:
    return self.model.core.cpu_tile()

  def check_inputs(self, inputs: PyTree, axes: tuple[str, ...]) -> PyTree:
    if self.symbol_count is None:
      return as_floats(inputs, axes, self._step_shape)
    return as_symbols(inputs, axes, self.symbol_count, self._step_shape)

  def first_state(self, batch_size: int) -> jax.Array:
    core = self.model.core
    return core.initialize_carry(None, (batch_size, *[1] * core.input_rank))

  def predict(self, params: PyTree, inputs: PyTree) -> PyTree:
    """Returns the logits [batch, T, classes] for inputs [batch, T, ...]."""
    return self.compute_logits(params, self.first_state(len(inputs)), inputs)[1]

  def predict_step(self, params: PyTree, state: jax.Array, inputs: PyTree) -> PyTree:
    state, logits = self.compute_logits(params, state, inputs[:, None])
    return state, logits[:, 0]

  @functools.cached_property
  def _step_shape(self) -> tuple[int, ...]:
    return self.input_shape().shape[1:]

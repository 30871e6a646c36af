"""Optional capabilities of a task. It has one if it defines the protocol's methods."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, get_protocol_members

import jax
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import Visualizations
from rmc_jax.train.task import Task
from rmc_jax.typing import PyTree


class AxisLabels(NamedTuple):
  """The distinct words or classes that index one axis of a parameter, in order."""

  axis: int
  labels: Sequence[str]


class Labeler(Protocol):
  """Lets `init_from` match embedding rows and output classes by label, not by index."""

  def get_axis_labels(self, workdir: epath.Path | None) -> Mapping[str, AxisLabels]:
    """Returns the labels of each parameter that has some, by its path joined by "/".

    Args:
      workdir: None for this task's labels. Otherwise the source's directory, from whose
        copy of `Task.files` to read them. `FileNotFoundError` means that it has none.
    """


class Predictor(Protocol):
  """Supports `model.predict`."""

  def predict(self, params: PyTree, inputs: PyTree) -> PyTree:
    """Returns the model's output for a batch of inputs."""


class StepPredictor(Protocol):
  """Supports `model.first_state` and `model.predict_step`."""

  def first_state(self, batch_size: int) -> PyTree:
    """Returns the state from which `predict_step` starts."""

  def predict_step(self, params: PyTree, state: PyTree, inputs: PyTree) -> PyTree:
    """Returns the next state and the output, for one step of `predict`'s inputs."""


class Exportable(Predictor, Protocol):
  """Supports `rmc_jax.export.export`, which also exports a `StepPredictor`'s step.

  The exported `predict` takes any T if the task sets `has_variable_length = True`.
  """

  def input_shape(self) -> PyTree:
    """Returns a `jax.ShapeDtypeStruct` for each array of one example's inputs.

    An array is [T, ...], or a scalar such as a length.
    """


class StepInputDescriber(Protocol):
  """For export, if a step's inputs are not those of `input_shape` without T."""

  def step_input_shape(self) -> PyTree:
    """Returns a `jax.ShapeDtypeStruct` for each array of one example's step."""


class OutputLabeler(Protocol):
  """Adds the labels of the classes to the metadata of an ONNX file."""

  def get_output_labels(self) -> Sequence[Any] | None:
    """Returns a string or a number for each logit, or None for a regression."""


class InputChecker(Protocol):
  """Validates the inputs of `model.predict` and `model.predict_step`."""

  def check_inputs(self, inputs: PyTree, axes: tuple[str, ...]) -> PyTree:
    """Returns `inputs` as arrays. `axes` names the axes before those of one step."""


class Sampler(Protocol):
  """Supports `model.sample` and `rmc sample`."""

  def sample(self, params: PyTree) -> Iterator[str]:
    """Returns chunks of text. Options and flags are passed as keyword arguments."""


class FileSampler(Protocol):
  """A `Sampler` whose `sample` writes the file `output`."""

  def get_sample_filename(self, step: int, seed: int) -> str:
    """Returns the name of the default `output` in the run's directory."""


class Visualizer(Protocol):
  """Adds examples or animations to the report."""

  def show(self, params: PyTree) -> Visualizations:
    """Returns visualizations of the trained model. Runs on one device."""


class Reconfigurable(Protocol):
  """Lets `train.run` resume a run that is older than some of the task's config keys.

  Attributes:
    reconfigurable_keys: the dotted keys that may take the stored run's values.
  """

  reconfigurable_keys: tuple[str, ...]

  def reconfigure(self, config: ConfigDict) -> None:
    """Applies `config`, which differs from the task's only in those keys."""


class FilePredictor(Protocol):
  """Supports `model.predict_file` and `rmc predict`."""

  def predict_file(self, params: PyTree, file: Path) -> Any:
    """Returns the predictions for `file` as a `pyarrow.Table`.

    Options and flags are passed as keyword arguments.
    """


class EarlyStopper(Protocol):
  """Lets a run end before `num_steps`."""

  def should_stop(self, step: int, best_step: int) -> bool:
    """Returns whether to stop at `step`, given the best step on validation so far."""


def _list_missing_members(task: Task, protocol: type) -> list[str]:
  return sorted(m for m in get_protocol_members(protocol) if not hasattr(task, m))


def find_protocol(task: Task, protocol: type) -> Any:
  """Returns `task` if it has the members of `protocol`, and otherwise None."""
  return None if _list_missing_members(task, protocol) else task


def require_protocol(task: Task, protocol: type) -> Any:
  """Returns `task`, or raises a UsageError that names the methods that it lacks."""
  if missing := _list_missing_members(task, protocol):
    raise UsageError(f"the task {task.name} has no {' and no '.join(missing)}")
  return task


def get_step_input_shape(task: Task) -> PyTree:
  """Returns the shapes of one example's inputs to `predict_step` of an `Exportable`."""
  if describer := find_protocol(task, StepInputDescriber):
    return describer.step_input_shape()
  sequence = require_protocol(task, Exportable).input_shape()
  return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), sequence)


def make_visualizations(task: Task, params: PyTree) -> Visualizations:
  """Returns the task's visualizations, which are empty unless it is a `Visualizer`."""
  visualizer = find_protocol(task, Visualizer)
  return visualizer.show(params) if visualizer else Visualizations()

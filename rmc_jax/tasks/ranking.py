"""The base of the ranking tasks, which ask for the label of an object by its rank."""

import abc
import functools
import warnings
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rmc_jax.cells import Cell, RMCCell
from rmc_jax.config.base import base_config
from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import Points, TraceExample, Visualizations
from rmc_jax.tasks.base import CellTask
from rmc_jax.tasks.cores import core_config, make_core, trace_core, trace_examples
from rmc_jax.tasks.readout import Readout, SlotHead
from rmc_jax.tasks.splits import GeneratedSplits
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_number


class Example(NamedTuple):
  """One question.

  Attributes:
    inputs: [T, width]: each step's coordinates, followed by one-hot codes.
    length: the number of valid steps. The padding is zeros.
    rank: the queried rank, where 0 is the farthest.
    target: the label of the object at that rank.
  """

  inputs: jax.Array
  length: jax.Array
  rank: jax.Array
  target: jax.Array


def compute_ranks(values: jax.Array) -> jax.Array:
  """Returns ranks in decreasing order. For a few values it is faster than a sort."""
  # Otherwise XLA may recompute each side of a comparison, with different rounding.
  values = jax.lax.optimization_barrier(values)
  is_earlier = jnp.tri(len(values), k=-1, dtype=bool)
  return jnp.where(is_earlier, values >= values[:, None], values > values[:, None]).sum(
    1
  )


def decode_one_hot(name: str, codes: np.ndarray) -> np.ndarray:
  """Returns the index of each code in `codes` [..., size], which must be one-hot."""
  indices, size = codes.argmax(-1), codes.shape[-1]
  for index in np.argwhere((codes != np.eye(size)[indices]).any(-1))[:1].tolist():
    raise UsageError(
      f"inputs{index} must have a one-hot {name} of size {size}, got "
      f"{codes[*index].tolist()}. The model was not trained on padding or other values"
    )
  return indices


def check_examples(is_valid: np.ndarray, requirement: str) -> None:
  """Raises a UsageError for the first example of `is_valid` [batch, ...] with a 0."""
  for index, *_ in np.argwhere(~is_valid)[:1]:
    raise UsageError(f"inputs[{index}] must have {requirement}")


def ranking_config() -> ConfigDict:
  """Returns the trainer's config keys and those that `Ranking` reads."""
  config = base_config()
  config.data = ConfigDict({"valid_examples": 3200, "test_examples": 12_800})
  config.model = core_config()
  config.model.readout = ConfigDict({"width": 256, "layers": 4, "skips": 0})
  # An MLP on each slot, if the core's output is an RMC's memory. 0 features omit it.
  config.model.slot_head = ConfigDict({"features": 0, "width": 64})
  config.model.vector_scale = 1.0  # Multiplies the coordinates.
  config.model.code_scale = 1.0  # Multiplies the one-hot codes.
  return config


class Model(nn.Module):
  """Scales the inputs, runs the core, and applies a readout head to its last output."""

  core: Cell
  readout: Readout
  scales: tuple[float, ...]
  slot_head: SlotHead | None = None

  def _compute_logits(self, output: jax.Array) -> jax.Array:
    return self.readout(self.slot_head(output) if self.slot_head else output)

  def __call__(
    self,
    inputs: jax.Array,
    lengths: jax.Array | None = None,
    keys: jax.Array | None = None,
  ) -> jax.Array:
    carry = self.core.initialize_carry(None, inputs[:, 0].shape)
    inputs *= jnp.array(self.scales, inputs.dtype)
    _, outputs = self.core.unroll(carry, inputs, key=keys)
    if lengths is None:
      return self._compute_logits(outputs[:, -1])
    last = jnp.take_along_axis(outputs, lengths[:, None, None] - 1, 1)
    return self._compute_logits(last[:, 0])

  def step(self, carry: jax.Array, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the next carry, and the logits of a sequence that ends at this step."""
    carry, output = self.core(carry, inputs * jnp.array(self.scales, inputs.dtype))
    return carry, self._compute_logits(output)


class Ranking(CellTask):
  """Supplies the model, the cross-entropy loss at the last step, and evaluation.

  Args:
    config: the experiment's config.
    dimension: the number of coordinates in a step's input.
    code_size: the total size of its one-hot codes.
    label_count: the number of classes.
    rank_count: the number of ranks that can be queried.
  """

  score = percent_metric = "accuracy"
  higher_is_better = True
  has_variable_length = False

  def __init__(
    self,
    config: ConfigDict,
    *,
    dimension: int,
    code_size: int,
    label_count: int,
    rank_count: int,
  ) -> None:
    model = config.model
    for name in ("vector_scale", "code_scale"):
      check_number(f"model.{name}", model[name])
    scales = (model.vector_scale,) * dimension + (model.code_scale,) * code_size
    core, slot_head = make_core(model), None
    has_slots = isinstance(core, RMCCell) and core.output_source == "memory"
    if has_slots and model.slot_head.features:
      slot_head = SlotHead(model.rmc.mem_slots, **model.slot_head)
    self.model = Model(core, Readout(label_count, **model.readout), scales, slot_head)
    self._dimension, self._rank_count = dimension, rank_count
    self._splits = GeneratedSplits(config.data, self._score_examples)

  @abc.abstractmethod
  def draw(self, key: jax.Array) -> Example:
    """Samples one example from the test distribution."""

  @abc.abstractmethod
  def get_points(self, example: Example) -> Points:
    """Decodes an example's objects from its inputs."""

  @abc.abstractmethod
  def check_codes(self, codes: np.ndarray) -> None:
    """Rejects codes [batch, T, size], or a step's [batch, size], that `draw` lacks."""

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    inputs = jnp.zeros((1, 1, len(self.model.scales)))
    return self.model.init(key, inputs)["params"], Stream()

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: None
  ) -> Example:
    return jax.vmap(self.draw)(keys)

  def loss(self, params: PyTree, batch: Example, keys: jax.Array) -> Loss:
    logits = self.apply_model(params, batch.inputs, batch.length, keys)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.target)
    accuracy = Mean((logits.argmax(-1) == batch.target).sum(), len(keys))
    return Loss(losses.sum(), len(keys), {"accuracy": accuracy})

  def trace(self, params: PyTree, batch: Example) -> list[Traced]:
    return trace_core(self.predict, params, batch.inputs, lengths=batch.length)

  def cpu_tile(self) -> int:
    # The readout head has one row per example, and its matmuls are slow below 32.
    return max(32, super().cpu_tile())

  def predict(self, params: PyTree, inputs: PyTree) -> PyTree:
    """Returns the logits [batch, labels] for inputs [batch, T, width]."""
    self._check_length(inputs.shape[1])
    return self.apply_model(params, inputs)

  def predict_step(self, params: PyTree, state: jax.Array, inputs: PyTree) -> PyTree:
    return self.apply_model(params, state, inputs, method="step")

  def input_shape(self) -> jax.ShapeDtypeStruct:
    return self._input_shape

  @functools.cached_property
  def _input_shape(self) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: self.draw(jax.random.key(0)).inputs)

  def _check_length(self, length: int) -> None:
    if length != (expected := self._input_shape.shape[0]):
      raise UsageError(
        f"the model was trained on sequences of {expected} steps, one for each vector, "
        f"got {length}"
      )

  def check_inputs(self, inputs: PyTree, axes: tuple[str, ...]) -> PyTree:
    """Rejects a question that is outside the training distribution's support."""
    inputs = super().check_inputs(inputs, axes)
    if len(axes) > 1:
      self._check_length(inputs.shape[1])
    if isinstance(inputs, jax.core.Tracer) or not inputs.size:
      return inputs
    coordinates, codes = np.split(np.asarray(inputs), [self._dimension], -1)
    is_binary = ((codes == 0) | (codes == 1)).all(-1)
    if not (is_binary & (codes.min(-1) < codes.max(-1))).any():
      # Constant or random inputs are valid for timing a model or comparing runtimes.
      message = "inputs has no one-hot codes, so the logits answer no question"
      warnings.warn(message, stacklevel=4)
      return inputs
    self.check_codes(codes)
    for index in np.argwhere(~(np.abs(coordinates) <= 1 + 1e-6))[:1].tolist():
      raise UsageError(
        f"inputs{index} is {coordinates[*index]:g}, but the model was trained on "
        "coordinates from -1 to 1. Translate and scale a question's vectors alike"
      )
    return inputs

  def show(self, params: PyTree) -> Visualizations:
    """Traces an example with the reference at the first, middle and last step."""
    keys = jax.random.split(jax.random.key(0), 200)
    candidates = jax.device_get(jax.jit(jax.vmap(self.draw))(keys))
    step_count = candidates.inputs.shape[1]
    by_reference: dict[int, tuple[Example, Points]] = {}
    names = {0: "first", step_count // 2: "midway", step_count - 1: "last"}
    for example in map(Example._make, zip(*candidates, strict=True)):
      points = self.get_points(example)
      if points.reference in names and points.reference != points.answer:
        by_reference.setdefault(points.reference, (example, points))
    if not (selected := [by_reference[step] for step in sorted(by_reference)]):
      return Visualizations()
    inputs = np.stack([example.inputs for example, _ in selected])
    visualized = []
    for traces in trace_examples(self.predict, params, inputs):
      predictions = jax.jit(self.predict)(params, inputs).argmax(-1)
      for (example, points), trace, prediction in zip(
        selected, traces, predictions, strict=True
      ):
        title = (
          f"Reference {names[points.reference]}: rank {example.rank + 1} from the "
          f"farthest is {example.target}, and the model predicts {prediction}"
        )
        labels = [
          f"{label} (reference)" if step == points.reference else label
          for step, label in enumerate(points.labels)
        ]
        visualized.append(TraceExample(title, labels, trace, points=points))
    return Visualizations(visualized)

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    loss = self._splits.sum_losses(params, split, evaluator)
    by_rank: Any = loss.metrics["by_rank"]
    return {
      "accuracy": by_rank.total.sum() / loss.count,
      "accuracy_by_rank": by_rank.value,
      "loss": Mean(loss.total, loss.count).value,
      "examples": int(by_rank.count.sum()),
    }

  def _score_examples(
    self, params: PyTree, keys: jax.Array, valid_mask: jax.Array
  ) -> Loss:
    examples = jax.vmap(self.draw)(keys)
    logits = self.predict(params, examples.inputs)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, examples.target)
    rank_mask = jax.nn.one_hot(examples.rank, self._rank_count) * valid_mask[:, None]
    is_correct = logits.argmax(-1) == examples.target
    by_rank = Mean((rank_mask * is_correct[:, None]).sum(0), rank_mask.sum(0))
    return Loss((losses * valid_mask).sum(), valid_mask.sum(), {"by_rank": by_rank})

"""Associative recall: answer with the value that was last stored under a key."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from rmc_jax.runs.visualizations import TraceExample, Visualizations
from rmc_jax.tasks.cores import make_core, trace_core, trace_examples
from rmc_jax.tasks.curriculum import Curriculum
from rmc_jax.tasks.readout import Readout
from rmc_jax.tasks.splits import GeneratedSplits
from rmc_jax.tasks.step_classification import StepClassification, StepClassifier
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_number, check_size

NO_TARGET = -1
_LENGTH_FACTOR = 10  # Of the test's longer sequences.
_MAX_SYMBOLS = 2**16
_MAX_LENGTH = 2**20


class Example(NamedTuple):
  """One sequence. Each array is [T].

  Attributes:
    keys: the key under which each step stores a value.
    values: that value.
    queries: the key that each step looks up.
    targets: the latest value stored under the query at an earlier step. It is
      `NO_TARGET` if there is none, or if the same step overwrites it.
  """

  keys: jax.Array
  values: jax.Array
  queries: jax.Array
  targets: jax.Array


def sample_example(
  key: jax.Array,
  num_keys: int,
  num_values: int,
  length: int,
  subset_size: ArrayLike | None = None,
) -> Example:
  """Samples every key, value and query independently and uniformly.

  With a `subset_size`, the sequence has only that many keys, chosen at random.
  """
  subset_key, symbol_key = jax.random.split(key)
  key_count = num_keys if subset_size is None else subset_size
  limits = jnp.array([[key_count], [num_values], [key_count]])
  keys, values, queries = jax.random.randint(symbol_key, (3, length), 0, limits)
  permutation = jax.random.permutation(subset_key, num_keys)
  keys, queries = permutation[keys], permutation[queries]
  steps = jnp.arange(length)
  is_written = keys[:, None] == jnp.arange(num_keys)[None]
  last_writes = jax.lax.cummax(jnp.where(is_written, steps[:, None], -1))
  last_write = last_writes[steps, queries]
  has_target = (last_write >= 0) & (queries != keys)
  targets = jnp.where(has_target, values[last_write], NO_TARGET)
  return Example(keys, values, queries, targets)


def _make_curriculum(config: ConfigDict) -> tuple[list[int], Curriculum]:
  """Returns the number of keys in a sequence at each stage, which doubles."""
  num_keys, curriculum = config.data.num_keys, config.curriculum
  check_size("curriculum.initial_keys", curriculum.initial_keys, 2)
  check_number("curriculum.threshold", curriculum.threshold, 0, 1)
  sizes = [min(curriculum.initial_keys, num_keys)]
  while sizes[-1] < num_keys:
    sizes.append(min(2 * sizes[-1], num_keys))
  thresholds, floors = (curriculum.threshold,) * (len(sizes) - 1), (0.0,) * len(sizes)
  return sizes, Curriculum(thresholds, floors, curriculum.window, curriculum.patience)


class AssociativeRecall(StepClassification):
  """Associative recall, configured by experiments/configs/associative_recall.py.

  An input step concatenates the one-hot key, value and query.
  """

  name = "associative_recall"
  score = percent_metric = "accuracy"
  higher_is_better = True

  def __init__(self, config: ConfigDict) -> None:
    data, model = config.data, config.model
    check_size("data.num_keys", data.num_keys, 2, _MAX_SYMBOLS)
    check_size("data.num_values", data.num_values, 2, _MAX_SYMBOLS)
    check_size("data.length", data.length, 2, _MAX_LENGTH)
    check_number("model.input_scale", model.input_scale)
    self._num_keys, self._num_values = data.num_keys, data.num_values
    self._length = data.length
    self._subset_sizes, self._curriculum = _make_curriculum(config)
    self.model = StepClassifier(
      functools.partial(jnp.multiply, model.input_scale),
      make_core(model),
      Readout(data.num_values, **model.readout),
    )
    self._splits, self._long_splits = (
      GeneratedSplits(data, functools.partial(self._score_examples, length))
      for length in (data.length, _LENGTH_FACTOR * data.length)
    )

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    return self.init_params(key), Stream(self._curriculum.make_initial_level())

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: None
  ) -> Example:
    subset_size = jnp.array(self._subset_sizes)[stream.shared.stage]
    return self._sample_batch(keys, self._length, subset_size)

  def advance(self, stream: Stream, batch: Example, loss: Loss) -> Stream:
    accuracy = loss.metrics["accuracy"].value
    return Stream(self._curriculum.advance(stream.shared, accuracy))

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    return means | self._curriculum.get_metrics(shared)

  def loss(self, params: PyTree, batch: Example, keys: jax.Array | None) -> Loss:
    state = self.first_state(len(batch.keys))
    _, logits = self.apply_model(params, state, self.encode_example(batch), None, keys)
    loss_mask = batch.targets != NO_TARGET
    losses = optax.softmax_cross_entropy_with_integer_labels(
      logits, jnp.maximum(batch.targets, 0)
    )
    accuracy = Mean((logits.argmax(-1) == batch.targets).sum(), loss_mask.sum())
    return Loss(losses.sum(where=loss_mask), loss_mask.sum(), {"accuracy": accuracy})

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Returns the accuracy, for "test" also at ten times the training length."""
    loss = self._splits.sum_losses(params, split, evaluator)
    metrics = {
      "accuracy": loss.metrics["accuracy"].value,
      "loss": Mean(loss.total, loss.count).value,
      "queries": int(np.asarray(loss.count)),
    }
    if split == "test":
      long_loss = self._long_splits.sum_losses(params, split, evaluator)
      metrics["accuracy_at_10x_length"] = long_loss.metrics["accuracy"].value
    return metrics

  def trace(self, params: PyTree, batch: Example) -> list[Traced]:
    return trace_core(self.predict, params, self.encode_example(batch))

  def encode_example(self, example: Example) -> jax.Array:
    """Returns the model's inputs, [..., T, 2 * num_keys + num_values]."""
    sizes = self._num_keys, self._num_values, self._num_keys
    return jnp.concatenate(
      list(map(jax.nn.one_hot, example[:3], sizes, strict=True)), -1
    )

  def input_shape(self) -> jax.ShapeDtypeStruct:
    size = 2 * self._num_keys + self._num_values
    return jax.ShapeDtypeStruct((self._length, size), jnp.float32)

  def show(self, params: PyTree) -> Visualizations:
    """Traces one sequence, with the model's answer at each step."""
    batch = self._sample_batch(jax.random.key(0)[None], self._length)
    inputs = self.encode_example(batch)
    answers = jax.jit(self.predict)(params, inputs).argmax(-1)
    steps = np.concatenate([*batch, answers]).T
    labels = [
      f"{key}←{value}, {query}?" + ("" if target == NO_TARGET else f" {answer}")
      for key, value, query, target, answer in steps
    ]
    title = "Each step: key←value, then query? and the model's answer"
    passes = trace_examples(self.predict, params, inputs)
    return Visualizations([TraceExample(title, labels, traces[0]) for traces in passes])

  def _sample_batch(
    self, keys: jax.Array, length: int, subset_size: ArrayLike | None = None
  ) -> Example:
    sizes = self._num_keys, self._num_values, length, subset_size
    return jax.vmap(lambda key: sample_example(key, *sizes))(keys)

  def _score_examples(
    self, length: int, params: PyTree, keys: jax.Array, valid_mask: jax.Array
  ) -> Loss:
    batch: Any = self._sample_batch(keys, length)
    targets = jnp.where(valid_mask[:, None], batch.targets, NO_TARGET)
    return self.loss(params, batch._replace(targets=targets), None)

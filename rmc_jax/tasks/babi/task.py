"""One model for all bAbI tasks, supervised by the answers alone."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import TraceExample, Visualizations
from rmc_jax.tasks.babi.dataset import NO_QUESTION, START, Dataset, Window
from rmc_jax.tasks.babi.files import Stories, read_splits
from rmc_jax.tasks.babi.vocabulary import (
  PADDING,
  VOCABULARY_FILE,
  Vocabulary,
  split_words,
)
from rmc_jax.tasks.cores import make_core, trace_core, trace_examples
from rmc_jax.tasks.readout import Readout
from rmc_jax.tasks.step_classification import StepClassification, StepClassifier
from rmc_jax.train.protocols import AxisLabels
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_choice, check_number, check_size

_FAILURE_THRESHOLD = 0.05  # The error above which a task counts as failed.
_ERROR_DECAY = 0.99  # Of the moving average that weights the tasks, per update.
_EVALUATION_ROWS = 32
_EVALUATION_WINDOW = 128
_EXAMPLE_STORIES = (
  "Mary moved to the bathroom. John went to the hallway. Mary travelled to the office. "
  "Where is Mary? Where is John?",
  "Sandra got the milk there. Daniel went to the garden. Sandra moved to the kitchen. "
  "Sandra dropped the milk. Sandra went to the bedroom. Where is the milk?",
  "Mice are afraid of cats. Sheep are afraid of wolves. Emily is a mouse. "
  "Winona is a sheep. What is Emily afraid of?",
)


class LineEncoder(nn.Module):
  """Sums a line's word embeddings, each multiplied by a vector for its position.

  Positions count from both ends, so the last word of any line has one in common.
  """

  vocabulary_size: int
  features: int

  @nn.compact
  def __call__(self, tokens: jax.Array) -> jax.Array:
    """Maps `tokens` [batch, T, words] to [batch, T, features]."""
    max_words, normal = tokens.shape[-1], nn.initializers.normal
    shape = self.vocabulary_size, self.features
    words = self.param("embedding", normal(0.3), shape).at[PADDING].set(0)[tokens]
    # Randomly initialized, since equal vectors would discard the word order.
    from_start, from_end = (
      self.param(f"{name}_embedding", normal(0.7), (max_words, self.features))
      for name in ("position", "reverse_position")
    )
    word_counts = (tokens != PADDING).sum(-1, keepdims=True)
    reverse_indices = word_counts - 1 - jnp.arange(max_words)[None, None]
    from_end = jax.nn.one_hot(reverse_indices, max_words) @ from_end
    return (words * (1 + from_start[None, None] + from_end)).sum(-2)


class Batch(NamedTuple):
  """Each stream's carry before its window, the window, and its last line's index."""

  carry: jax.Array
  window: Window
  last_index: Any = None


class Babi(StepClassification):
  """bAbI question answering, configured by experiments/configs/babi.py.

  Args:
    config: the experiment's config.
    workdir: a trained run's directory. With its vocabulary, only evaluation needs data.
  """

  name = "babi"
  score = percent_metric = "mean_error"

  def __init__(self, config: ConfigDict, workdir: epath.PathLike | None = None) -> None:
    self._data, model = config.data, config.model
    self._curriculum = config.curriculum
    check_size("data.window", self._data.window)
    for number in self._data.tasks:
      check_size("each of data.tasks", number)
    check_size("model.embedding_size", model.embedding_size)
    min_error, max_error = self._curriculum.min_error, self._curriculum.max_error
    check_number("curriculum.min_error", min_error, 1e-6)
    check_number("curriculum.max_error", max_error, min_error)
    core = make_core(model)
    self.vocabulary = Vocabulary.read(workdir) if workdir else self._build_vocabulary()
    self.symbol_count = len(self.vocabulary.words) + 1
    self.model = StepClassifier(
      LineEncoder(self.symbol_count, model.embedding_size),
      core,
      Readout(len(self.vocabulary.answers), **model.readout),
      input_skip=True,
    )

  @classmethod
  def from_run(cls, config: ConfigDict, workdir: epath.Path) -> Self:
    return cls(config, workdir)

  @functools.cached_property
  def _splits(self) -> dict[str, Stories]:
    return read_splits(self._data.path, self._data.tasks)

  @functools.cached_property
  def _datasets(self) -> dict[str, Dataset]:
    return {
      split: Dataset(stories, self.vocabulary)
      for split, stories in self._splits.items()
    }

  def _build_vocabulary(self) -> Vocabulary:
    tasks = self._splits["train"]
    lines = {line for stories in tasks.values() for story in stories for line in story}
    return Vocabulary.from_lines(lines, tasks)

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    task_errors = jnp.ones(len(self.vocabulary.task_numbers))
    streams = self.first_state(batch_size), jnp.full(batch_size, START)
    return self.init_params(key), Stream(task_errors, streams)

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: None
  ) -> Batch:
    """Gives each task a fraction of the lines that grows with its training error."""
    dataset, curriculum = self._datasets["train"], self._curriculum
    weights = jnp.clip(stream.shared, curriculum.min_error, curriculum.max_error)
    logits = jnp.log(weights / dataset.mean_story_lengths)
    carry, last_index = stream.per_example
    last_index, window = jax.vmap(
      lambda key, index: dataset.sample_window(key, index, logits, self._data.window)
    )(keys, last_index)
    return Batch(carry, window, last_index)

  def loss(self, params: PyTree, batch: Batch, keys: jax.Array | None = None) -> Loss:
    tokens, answers, task_indices, resets = batch.window
    carry, logits = self.apply_model(params, batch.carry, tokens, resets, keys)
    is_question = answers != NO_QUESTION
    losses = optax.softmax_cross_entropy(
      logits, jax.nn.one_hot(answers, logits.shape[-1])
    )
    by_task = jax.nn.one_hot(task_indices, len(self.vocabulary.task_numbers))
    by_task *= is_question[..., None]
    is_wrong = (logits.argmax(-1) != answers)[..., None]
    errors = Mean((by_task * is_wrong).sum((0, 1)), by_task.sum((0, 1)))
    return Loss(losses.sum(), is_question.sum(), {"error_by_task": errors}, carry)

  def advance(self, stream: Stream, batch: Batch, loss: Loss) -> Stream:
    errors: Any = loss.metrics["error_by_task"]
    change = (1 - _ERROR_DECAY) * (errors.value - stream.shared) * (errors.count > 0)
    return Stream(stream.shared + change, (loss.per_example, batch.last_index))

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    return means | {"mean_error": means["error_by_task"].mean()}

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Returns each task's error rate, in the order of `tasks`, and their mean."""
    check_choice("split", split, ("valid", "test"))
    row_count = evaluator.round_up(_EVALUATION_ROWS)
    carry, losses = np.asarray(self.first_state(row_count)), []
    for window in self._datasets[split].iterate_windows(row_count, _EVALUATION_WINDOW):
      loss = evaluator(self.loss, params, Batch(carry, window))  # type: ignore[arg-type]
      carry = loss.per_example
      losses.append(loss._replace(per_example=None))
    total = jax.tree.map(lambda *terms: sum(terms), *losses)
    errors = total.metrics["error_by_task"].value
    return {
      "mean_error": errors.mean(),
      "failed_tasks": int((errors > _FAILURE_THRESHOLD).sum()),
      "error_by_task": errors,
      "tasks": self.vocabulary.task_numbers,
      "loss": total.total / total.count,
      "questions": int(total.count),
    }

  def trace(self, params: PyTree, batch: Batch) -> list[Traced]:
    return trace_core(self.loss, params, batch)

  def describe_data(self) -> Metrics:
    return {
      f"{split}_sha256": dataset.compute_digest()
      for split, dataset in self._datasets.items()
    }

  def files(self) -> Mapping[str, str]:
    return {VOCABULARY_FILE: self.vocabulary.to_json()}

  def get_axis_labels(self, workdir: epath.Path | None) -> Mapping[str, AxisLabels]:
    vocabulary = Vocabulary.read(workdir) if workdir else self.vocabulary
    return {
      "encoder/embedding": AxisLabels(0, ["", *vocabulary.words]),
      "readout/logits/kernel": AxisLabels(1, vocabulary.answers),
      "readout/logits/bias": AxisLabels(0, vocabulary.answers),
    }

  def input_shape(self) -> jax.ShapeDtypeStruct:
    shape = self._data.window, self.vocabulary.max_words
    return jax.ShapeDtypeStruct(shape, jnp.int32)

  def sample(self, params: PyTree, *, prompt: str = "") -> Iterator[str]:
    """Returns the story `prompt`, one sentence per line, with the model's answers."""
    lines = _split_sentences(prompt or _EXAMPLE_STORIES[0])
    if not any(line.endswith("?") for line in lines):
      raise UsageError(f"prompt has no question, which ends with '?': {prompt!r}")
    return iter(["\n".join(self._answer_questions(params, lines))])

  def show(self, params: PyTree) -> Visualizations:
    """Traces those of `_EXAMPLE_STORIES` that have only known words."""
    examples = []
    for story in _EXAMPLE_STORIES:
      lines = _split_sentences(story)
      if set(split_words(story)) <= set(self.vocabulary.words):
        labels = self._answer_questions(params, lines)
        tokens = self.vocabulary.encode_lines(lines)[None]
        passes = trace_examples(self.predict, params, tokens)
        examples += [TraceExample(labels[-1], labels, traces[0]) for traces in passes]
    return Visualizations(examples)

  def _answer_questions(self, params: PyTree, lines: list[str]) -> list[str]:
    """Returns `lines`, with the model's answer after each question."""
    tokens = self.vocabulary.encode_lines(lines)[None]
    classes = np.argmax(jax.jit(self.predict)(params, tokens)[0], -1)
    return [
      f"{line} {self.vocabulary.answers[index]}" if line.endswith("?") else line
      for line, index in zip(lines, classes, strict=True)
    ]


def _split_sentences(story: str) -> list[str]:
  """Splits at `.`, `!`, `?` and line breaks, and drops bAbI's line numbers."""
  sentences = re.findall(r"[^\W\d][^.!?\n]*[.!?]?", story)
  return [sentence.strip() for sentence in sentences]

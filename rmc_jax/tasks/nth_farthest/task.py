"""Nth Farthest with its curriculum."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import Points
from rmc_jax.tasks.curriculum import Curriculum
from rmc_jax.tasks.nth_farthest import questions
from rmc_jax.tasks.nth_farthest.data import Stage, sample_example
from rmc_jax.tasks.nth_farthest.files import read_vectors
from rmc_jax.tasks.ranking import Example, Ranking, check_examples, decode_one_hot
from rmc_jax.train.task import Evaluator, Loss, Stream
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_choice, check_number, check_size

# A stage's floor is midway between chance and its threshold. The last stage has none,
# and uses this. For 8 vectors of 16, its floor exceeds the accuracy of ranking by norm.
_LAST_THRESHOLD = 0.475
_QUESTIONS_PER_BATCH = 256


def _parse_stages(rows: Any, last: Stage) -> dict[Stage, float]:
  """Returns the thresholds of the stages before `last`, clipped to the task's size."""
  stages: dict[Stage, float] = {}
  for row in rows:
    if not isinstance(row, tuple | list) or len(row) != 4:
      raise UsageError(
        "each of curriculum.stages must be (objects, coordinates, ranks, threshold), "
        f"got {row!r}"
      )
    for size in row[:3]:
      check_size(f"each size in curriculum.stages {row}", size, 0)
    check_number(f"the threshold in curriculum.stages {row}", row[3], 0, 1)
    objects, coordinates, ranks = (
      min(size or limit, limit) for size, limit in zip(row[:3], last, strict=False)
    )
    check_size(f"the number of objects in curriculum.stages {row}", objects, 2)
    stages.setdefault(Stage(objects, coordinates, min(ranks, objects)), row[3])
  stages.pop(last, None)
  return stages


class NthFarthest(Ranking):
  """Nth Farthest, configured by experiments/configs/nth_farthest.py."""

  name = "nth_farthest"

  def __init__(self, config: ConfigDict) -> None:
    curriculum = config.curriculum
    count, dimension = self._size = config.data.num_vectors, config.data.dimension
    check_size("data.num_vectors", count, 2)
    check_size("data.dimension", dimension)
    check_number("curriculum.close_calls", curriculum.close_calls, 0)
    super().__init__(
      config,
      dimension=dimension,
      code_size=3 * count,
      label_count=count,
      rank_count=count,
    )
    last = Stage(count, dimension, count, curriculum.close_calls)
    earlier = _parse_stages(curriculum.stages, last)
    self._stages = [*earlier, last]
    thresholds = earlier | {last: _LAST_THRESHOLD}
    floors = (
      (stage.compute_chance_accuracy() + threshold) / 2
      for stage, threshold in thresholds.items()
    )
    self._curriculum = Curriculum(
      tuple(earlier.values()), tuple(floors), curriculum.window, curriculum.patience
    )

  def draw(self, key: jax.Array) -> Example:
    return sample_example(key, *self._size)

  def get_points(self, example: Example) -> Points:
    count, dimension = self._size
    labels, _, references = (
      example.inputs[:, dimension:].reshape(count, 3, -1).argmax(-1).T
    )
    indices = (
      int((labels == label).argmax()) for label in (references[0], example.target)
    )
    return Points(
      np.asarray(example.inputs[:, :dimension]), [*map(str, labels)], *indices
    )

  def check_codes(self, codes: np.ndarray) -> None:
    groups = np.split(codes, 3, -1)
    labels, n, m = map(decode_one_hot, ("label", "n", "m"), groups, strict=True)
    if codes.ndim > 2:
      expected_labels = np.arange(labels.shape[1])
      check_examples(np.sort(labels) == expected_labels, "each label exactly once")
      is_constant = (n == n[:, :1]) & (m == m[:, :1])
      check_examples(is_constant, "the same n and m at every step")

  def answer_questions(
    self, params: PyTree, vectors: ArrayLike, n: ArrayLike, m: ArrayLike
  ) -> questions.Answer:
    """Returns the index of the n-th farthest of `vectors` from `vectors[m]`.

    The batch axes of the three arguments broadcast.

    Args:
      params: the model's parameters.
      vectors: [*batch, K, D], with the K and D of training, at any offset and scale.
      n: [*batch], from 1 for the farthest to K.
      m: [*batch], from 0 to K - 1.
    """
    count = self._size[0]
    vectors = questions.check_vectors(vectors, *self._size)
    n = questions.check_integers("n", n, 1, count)
    m = questions.check_integers("m", m, 0, count - 1)
    shapes = vectors.shape[:-2], n.shape, m.shape
    try:
      shape = np.broadcast_shapes(*shapes)
    except ValueError:
      raise UsageError(
        f"the batch shapes of vectors, n and m must broadcast, got {shapes}"
      ) from None
    vectors = np.broadcast_to(vectors, shape + self._size).reshape(-1, *self._size)
    n, m = (np.broadcast_to(array, shape).ravel() for array in (n, m))
    inputs = questions.encode_questions(questions.normalize_vectors(vectors), n, m)
    probabilities = np.empty((len(inputs), count), np.float32)
    for start in range(0, len(inputs), _QUESTIONS_PER_BATCH):
      rows = slice(start, start + _QUESTIONS_PER_BATCH)
      probabilities[rows] = self._compute_probabilities(params, inputs[rows])
    exact = questions.solve_questions(vectors, n, m)
    fields = probabilities.argmax(-1), probabilities.max(-1), exact
    return questions.Answer(*(field.reshape(shape)[()] for field in fields))

  @functools.cached_property
  def _compute_probabilities(self) -> Any:
    return jax.jit(lambda *arguments: jax.nn.softmax(self.predict(*arguments)))

  def predict_file(
    self, params: PyTree, file: Path, *, n: int | None = None, m: str | None = None
  ) -> pa.Table:
    """Returns the columns "n" and "m", and those of `answer_questions`, as labels.

    Args:
      params: the model's parameters.
      file: see `read_vectors`.
      n: the rank, where 1 is the farthest; by default each rank.
      m: the label of the reference; by default each label.
    """
    labels, vectors = read_vectors(file)
    try:
      questions.check_vectors(vectors, *self._size)
    except UsageError as error:
      raise UsageError(f"{file}: {error}") from None
    if m is not None:
      check_choice("m", m, labels)
    grid = np.meshgrid(
      np.arange(len(labels)) if m is None else labels.index(m),
      np.arange(len(labels)) + 1 if n is None else n,
      indexing="ij",
    )
    references, ranks = (axis.ravel() for axis in grid)
    answer = self.answer_questions(params, vectors, ranks, references)
    get_labels = pa.array(labels).take
    return pa.table(
      {
        "n": ranks,
        "m": get_labels(references),
        "prediction": get_labels(answer.prediction),
        "probability": answer.probability,
        "exact": get_labels(answer.exact),
      }
    )

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    return super().init(key, batch_size)[0], Stream(
      self._curriculum.make_initial_level()
    )

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: None
  ) -> Example:
    index = stream.shared.stage
    stage = jax.tree.map(lambda *values: jnp.array(values)[index], *self._stages)
    return jax.vmap(lambda key: sample_example(key, *self._size, stage))(keys)

  def advance(self, stream: Stream, batch: Example, loss: Loss) -> Stream:
    return Stream(
      self._curriculum.advance(stream.shared, loss.metrics["accuracy"].value)
    )

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    return means | self._curriculum.get_metrics(shared)

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    metrics = super().evaluate(params, split, evaluator)
    return metrics | {
      "accuracy_without_comparing": self._stages[-1].compute_chance_accuracy()
    }

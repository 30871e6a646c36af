"""The interface between the trainer and a task.

"Per example" means a pytree whose leaves all have the batch as their first axis. The
trainer shards such pytrees over devices and splits them into microbatches, so
`next_batch` and `loss` get any number of examples and must treat each independently.
"""

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
from jax.typing import ArrayLike

from rmc_jax.core import Trace
from rmc_jax.typing import Metrics, PyTree


class Mean(NamedTuple):
  """A mean stored as a sum and a count, so that it accumulates over microbatches.

  Example:
    >>> Mean(total=3.0, count=4).value
    0.75
  """

  total: ArrayLike
  count: ArrayLike  # type: ignore[assignment]

  @property
  def value(self) -> Any:
    """The mean, or 0 where `count` is 0."""
    count: Any = self.count
    return self.total / (count + (count == 0))


class Loss(NamedTuple):
  """The summed loss of a microbatch.

  Attributes:
    total: the summed loss. The trainer minimizes `total / count` over the batch.
    count: the number of terms in `total`, such as examples or tokens.
    metrics: other means to log, by name.
    per_example: whatever `advance` needs, such as the last memories.
  """

  total: ArrayLike
  count: ArrayLike  # type: ignore[assignment]
  metrics: Mapping[str, Mean] = {}
  per_example: PyTree = None


class Stream(NamedTuple):
  """The task's state between updates. It is checkpointed with the parameters.

  Attributes:
    shared: replicated on every device, such as a curriculum's level.
    per_example: sharded like the batch, such as carries or environment states.
  """

  shared: PyTree = None
  per_example: PyTree = None


class Traced(NamedTuple):
  """The intermediates of an RMC on a batch of sequences.

  Attributes:
    trace: from `rmc_jax.trace`.
    lengths: the length of each sequence, or None if none is padded.
  """

  trace: Trace
  lengths: jax.Array | None = None


class Evaluator(Protocol):
  """Runs a task's evaluation on all devices, and lets a signal interrupt it."""

  @property
  def multiple(self) -> int:
    """The number of examples in a batch must be a multiple of this."""

  def round_up(self, examples: int) -> int:
    """Returns the smallest valid batch size of at least `examples`."""
    return -(-examples // self.multiple) * self.multiple

  def __call__(
    self, function: Callable[[PyTree, PyTree], Loss], params: PyTree, batch: PyTree
  ) -> Loss:
    """Returns `function(params, batch)`, compiled once per function and shape.

    `batch` is per example, and holds NumPy arrays that are the same in every process,
    or the `per_example` arrays of an earlier call. Sums come back as NumPy float64.
    """


class Task(Protocol):
  """Data, a model and a loss. Subclass it to inherit the optional methods.

  To support prediction, export, sampling, visualization or fine-tuning with a new
  vocabulary, also define the methods of a protocol in `rmc_jax.train.protocols`.

  Attributes:
    name: recorded with each run.
    score: the metric that selects the best checkpoint.
    higher_is_better: whether `score` is maximized or minimized.

  docs/own-task.md has a complete example.
  """

  name: str
  score: str = "loss"
  higher_is_better: bool = False

  @abc.abstractmethod
  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    """Returns the initial parameters and task state. Runs under `jit`."""

  def feed(self, step: int, examples: range, batch_size: int) -> PyTree:
    """Returns host data for one update, as per-example NumPy arrays.

    It must be a pure function, since a step may be requested again.

    Args:
      step: the number of completed updates.
      examples: the indices in the batch of this process's examples.
      batch_size: the global batch size.
    """
    return None

  @abc.abstractmethod
  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: PyTree
  ) -> PyTree:
    """Returns a per-example batch. Runs under `jit`, with no gradient.

    Args:
      params: the current parameters.
      stream: the task state, with this device's examples.
      keys: one PRNG key per example.
      fed: the output of `feed` for these examples.
    """

  @abc.abstractmethod
  def loss(self, params: PyTree, batch: PyTree, keys: jax.Array) -> Loss:
    """Returns the training loss, given one PRNG key per example. Runs under `jit`."""

  def advance(self, stream: Stream, batch: PyTree, loss: Loss) -> Stream:
    """Returns the next task state, given the global batch. Runs under `jit`."""
    return stream

  @abc.abstractmethod
  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Returns metrics, including `score`, for the `split` "valid" or "test".

    Each is a number or a list of numbers. `evaluator` runs the batches.
    """

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    """Returns the metrics to log, given their means and `Stream.shared`."""
    return means

  def trace(self, params: PyTree, batch: PyTree) -> list[Traced]:
    """Returns each RMC pass over a batch, for slot health. Runs under `jit`."""
    return []

  def cpu_tile(self) -> int | None:
    """Returns the microbatch size that fits a CPU's cache, or None for no limit."""
    return None

  def describe_data(self) -> Metrics:
    """Returns a fingerprint of the data. Resuming fails if it has changed."""
    return {}

  def files(self) -> Mapping[str, str]:
    """Returns text files to store in the run directory, by name."""
    return {}

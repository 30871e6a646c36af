"""The `Evaluator` that the trainer passes to tasks."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from rmc_jax.errors import UsageError
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.task import Evaluator, Loss, Task
from rmc_jax.train.update import split_loss
from rmc_jax.typing import PyTree


class ShardedEvaluator(Evaluator):
  """Shards batches as training does, and calls `before_batch` before each."""

  def __init__(
    self, strategy: ShardingStrategy, before_batch: Callable[[], None] = lambda: None
  ) -> None:
    self._strategy, self._before_batch = strategy, before_batch
    self._compiled: dict[Any, Any] = {}

  @property
  def multiple(self) -> int:
    return self._strategy.multiple

  def __call__(
    self, function: Callable[[PyTree, PyTree], Loss], params: PyTree, batch: PyTree
  ) -> Loss:
    self._before_batch()
    if function not in self._compiled:
      self._compiled[function] = jax.jit(
        self._strategy.sum_examples(lambda *arguments: split_loss(function(*arguments)))
      )
    sums, per_example = self._compiled[function](
      params, jax.tree.map(self._shard_array, batch)
    )
    sums = jax.tree.map(lambda a: np.asarray(a, np.float64), sums)
    return sums._replace(per_example=per_example)

  def _shard_array(self, array: Any) -> jax.Array:
    if isinstance(array, jax.Array):
      return array
    sharding = self._strategy.per_example()
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


class _FirstBatchTraced(BaseException):
  """Ends `Task.evaluate` early. `except Exception` in a task does not catch it."""


class _TracingEvaluator(Evaluator):
  """Traces the first batch, and computes nothing."""

  def __init__(self, multiple: int) -> None:
    self._multiple = multiple

  @property
  def multiple(self) -> int:
    return self._multiple

  def __call__(
    self, function: Callable[[PyTree, PyTree], Loss], params: PyTree, batch: PyTree
  ) -> Loss:
    jax.eval_shape(lambda *arguments: split_loss(function(*arguments)), params, batch)
    raise _FirstBatchTraced


def check_evaluation(task: Task, params: PyTree, multiple: int) -> None:
  """Runs the test evaluation up to its first batch, so that it fails before training.

  Args:
    task: the task to check.
    params: its initial parameters.
    multiple: the `multiple` of the run's evaluator.
  """
  with contextlib.suppress(_FirstBatchTraced):
    metrics = task.evaluate(params, "test", _TracingEvaluator(multiple))
    if not isinstance(metrics, Mapping):
      raise UsageError(
        f"evaluate of task {task.name!r} must return a dict of metrics, got {metrics!r}"
      )

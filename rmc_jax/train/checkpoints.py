"""Saving and restoring with Orbax."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from orbax.checkpoint import v1 as ocp

from rmc_jax.errors import TrainingError, UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.train import processes
from rmc_jax.train.task import Task
from rmc_jax.train.update import State
from rmc_jax.typing import JsonDict, PyTree

logger = logging.getLogger(__name__)


@jax.jit
def _compute_checksum(tree: PyTree) -> jax.Array:
  """Returns the sum of the bit patterns modulo 2**32, independent of sharding.

  Orbax detects a missing or truncated file, but not always a modified byte.
  """

  def sum_bits(leaf: jax.Array) -> jax.Array:
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
      leaf = jax.random.key_data(leaf)
    if jnp.issubdtype(leaf.dtype, jnp.floating):
      leaf = jax.lax.bitcast_convert_type(leaf, f"uint{8 * min(leaf.itemsize, 4)}")
    return leaf.astype(jnp.uint32).sum(dtype=jnp.uint32)

  return functools.reduce(jnp.add, map(sum_bits, jax.tree.leaves(tree)), jnp.uint32(0))


def _split_into_items(state: State) -> dict[str, PyTree]:
  """Returns the checkpoint items. The parameters are one, to be readable alone."""
  return {"params": state.params, "training": state._replace(params=None)}


def _format_root_cause(error: BaseException) -> str:
  while error.__cause__:
    error = error.__cause__
  return f"{type(error).__name__}: {error}".splitlines()[0][:300]


def _read_first_valid(
  rundir: RunDir, steps: list[int], shapes: dict[str, PyTree]
) -> tuple[int, dict[str, Any]]:
  """Reads the items in `shapes` from the first of `steps` that is not corrupt."""
  for step in steps:
    path, problem = rundir.checkpoints / str(step), None
    try:
      items = ocp.load_checkpointables(path, shapes)
      items["metadata"] = ocp.checkpointables_metadata(path).custom_metadata
      if any(
        int(_compute_checksum(items[n])) != items["metadata"]["checksums"][n]
        for n in shapes
      ):
        problem = "checksum mismatch"
    except Exception as error:  # Orbax raises whatever its readers do.
      problem = _format_root_cause(error)
    if not processes.all_reduce_max(problem is not None):
      return step, items
    logger.warning(
      "Checkpoint %s is corrupt (%s).", path, problem or "in another process"
    )
  raise _make_unreadable_error(rundir)


def _make_unreadable_error(rundir: RunDir) -> UsageError:
  return UsageError(f"{rundir.checkpoints} holds no checkpoint that can be read")


def _get_score(row: JsonDict, task: Task) -> dict[int, float]:
  """Returns {step: score} if a row of metrics has a finite validation score."""
  score = row.get(f"valid/{task.score}")
  is_finite = isinstance(score, int | float) and math.isfinite(score)
  return {row["step"]: row[f"valid/{task.score}"]} if is_finite else {}


def _parse_scores(metadata: JsonDict, task: Task) -> dict[int, float] | None:
  """Returns the scores by step in a checkpoint's metadata, if it has `task.score`."""
  scores = metadata.get("scores", {}).get(task.score)
  return None if scores is None else {int(k): float(v) for k, v in scores.items()}


def _read_scores(rundir: RunDir, task: Task, steps: list[int]) -> dict[int, float]:
  """Returns validation scores from the latest checkpoint with readable metadata."""
  for step in reversed(steps):
    try:
      metadata: Any = ocp.checkpointables_metadata(rundir.checkpoints / str(step))
      scores = _parse_scores(metadata.custom_metadata, task)
    except Exception:  # Orbax raises whatever its readers do.
      continue
    if scores is not None:
      return scores
    break
  # The checkpoints were saved without scores, or with those of another metric.
  return {
    k: v for row in rundir.read_metrics() for k, v in _get_score(row, task).items()
  }


def _rank_steps(
  steps: Iterable[int], scores: Mapping[int, float], task: Task
) -> list[int]:
  """Sorts steps from the best score to the worst, then the unscored, latest first."""
  sign = 1 if task.higher_is_better else -1
  return sorted(
    steps,
    key=lambda step: (step in scores, sign * scores.get(step, 0), step),
    reverse=True,
  )


def _read_ranked_steps(rundir: RunDir, task: Task) -> list[int]:
  steps = rundir.list_checkpoint_steps()
  ranked = _rank_steps(steps, _read_scores(rundir, task, steps), task)
  # A result covers a checkpoint that a signal saved before its validation had ended.
  if (result := rundir.read_result()) and result["step"] >= max(steps, default=0):
    ranked.sort(key=lambda step: step != result.get("best_step"))
  return ranked


def read_param_shapes(rundir: RunDir, sharding: jax.sharding.Sharding) -> PyTree:
  """Returns the shapes of a run's parameters from its checkpoints' metadata."""
  for step in processes.on_leader(rundir.list_checkpoint_steps):
    with contextlib.suppress(Exception):  # Orbax raises whatever its readers do.
      stored: Any = ocp.checkpointables_metadata(rundir.checkpoints / str(step))
      shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        stored.metadata["params"],
      )
      if shapes is not None:
        return shapes
  raise _make_unreadable_error(rundir)


def load_params(
  rundir: RunDir, task: Task, shapes: PyTree, step: int | None = None
) -> tuple[int, PyTree]:
  """Returns a checkpoint's step and parameters, by default the best on validation."""
  steps = processes.on_leader(lambda: _read_ranked_steps(rundir, task))
  if step is not None and step not in steps:
    raise UsageError(
      f"step={step} has no checkpoint; the available steps are {sorted(steps)}"
    )
  candidates = steps if step is None else [step]
  step, items = _read_first_valid(rundir, candidates, {"params": shapes})
  return step, items["params"]


class Checkpoints:
  """Saves in the background, and keeps the latest few checkpoints and the best.

  Each checkpoint's metadata has the validation scores of all that were retained then.

  Attributes:
    latest: the step that was saved or restored last.
    result_step: the checkpoint that result.json describes, which is also kept.
    found_corruption: whether `restore` skipped a corrupt checkpoint.
  """

  def __init__(self, rundir: RunDir, task: Task, keep: int) -> None:
    self._rundir, self._task, self._keep = rundir, task, keep
    self._pending: Any = None
    self._scores: dict[int, float] = {}  # Only the leader's are complete.
    self.latest: int | None = None
    self.result_step: int | None = None
    self.found_corruption = False

  def restore(self, shapes: State) -> tuple[State, float] | None:
    """Returns the latest valid state and its elapsed seconds, or None if absent."""
    steps = processes.on_leader(self._rundir.list_checkpoint_steps)
    items = None
    if steps:
      self.latest, items = _read_first_valid(
        self._rundir, steps[::-1], _split_into_items(shapes)
      )
      self.found_corruption = self.latest != steps[-1]
    processes.on_leader(self._remove_incomplete_checkpoints)
    if items is None:
      return None
    self._scores = _parse_scores(items["metadata"], self._task) or {}
    return items["training"]._replace(params=items["params"]), items["metadata"][
      "seconds"
    ]

  def record_score(self, row: JsonDict) -> None:
    """Records the validation score in a row of metrics, if it has one."""
    self._scores |= _get_score(row, self._task)

  def load_best(self, shapes: PyTree) -> tuple[int, PyTree]:
    """Returns the step and parameters of the best checkpoint on validation."""
    self.wait()
    steps = processes.on_leader(self._rank_steps)
    step, items = _read_first_valid(self._rundir, steps, {"params": shapes})
    return step, items["params"]

  def find_best_step(self) -> int:
    """Returns the step with the best validation score, or 0 if there is none."""
    ranked = processes.on_leader(
      lambda: _rank_steps(self._scores, self._scores, self._task)
    )
    return ranked[0] if ranked else 0

  def _rank_steps(self) -> list[int]:
    return _rank_steps(self._rundir.list_checkpoint_steps(), self._scores, self._task)

  def save(self, state: State, seconds: float) -> None:
    """Starts to save `state`, unless its step is saved already."""
    step = int(state.step)
    if step == self.latest:
      return
    self.wait()
    processes.on_leader(self._rundir.check_lock)
    items = _split_into_items(state)
    checksums = {name: int(_compute_checksum(item)) for name, item in items.items()}
    scores = {self._task.score: {str(k): v for k, v in self._scores.items()}}
    metadata: Any = {"seconds": seconds, "checksums": checksums, "scores": scores}
    self.latest = step
    path = self._rundir.checkpoints / str(step)
    try:
      self._pending = ocp.save_checkpointables_async(
        path, items, custom_metadata=metadata
      )
    except Exception as error:
      raise self._make_save_error(error) from error

  def wait(self) -> None:
    """Waits for the pending save, and prunes older checkpoints if it succeeded."""
    pending, self._pending = self._pending, None
    if pending is None:
      return
    try:
      pending.result()
    except Exception as error:
      raise self._make_save_error(error) from error
    processes.on_leader(self.prune)

  def _make_save_error(self, error: Exception) -> TrainingError:
    return TrainingError(
      f"could not save step {self.latest} in {self._rundir.checkpoints} "
      f"({_format_root_cause(error)}); earlier checkpoints are intact"
    )

  def prune(self) -> None:
    """Deletes the checkpoints that are not to be kept. Only the leader may call it."""
    self._rundir.check_lock()
    ranked = self._rank_steps()
    for step in set(sorted(ranked)[: -self._keep]) - {*ranked[:1], self.result_step}:
      self._scores.pop(step, None)
      # Renamed first, so that a crash cannot leave a partial checkpoint.
      directory = self._rundir.checkpoints / str(step)
      if self._rundir.is_local:
        directory = directory.rename(directory.with_name(f"{step}.deleted-tmp"))
      else:
        (directory / "commit_success.txt").unlink()
      directory.rmtree()

  def _remove_incomplete_checkpoints(self) -> None:
    """Deletes uncommitted checkpoints, and renames corrupt ones."""
    self._rundir.checkpoints.mkdir(exist_ok=True)
    committed_steps = self._rundir.list_checkpoint_steps()
    for directory in self._rundir.list_checkpoint_directories():
      step = int(directory.name) if directory.name.isdecimal() else None
      if directory.name.endswith("-tmp") or step not in (None, *committed_steps):
        directory.rmtree()
      elif step is not None and step > (self.latest or 0):
        corrupt_directory = directory.with_name(f"{step}.damaged-{time.time_ns()}")
        directory.rename(corrupt_directory)
        logger.warning(
          "Moved corrupt checkpoint to %s; restoring step %s.",
          corrupt_directory,
          self.latest,
        )

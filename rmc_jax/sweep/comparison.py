"""Trains each cell of a plan: a learning rate search, and then the other seeds."""

import concurrent.futures
import dataclasses
import json
import logging
import math
import threading
from collections.abc import Sequence

from rmc_jax.errors import UsageError
from rmc_jax.formatting import format_value
from rmc_jax.runs.directory import RunDir
from rmc_jax.sweep import comparison_report
from rmc_jax.sweep.grid import make_point
from rmc_jax.sweep.groups import Outcome
from rmc_jax.sweep.planning import Plan
from rmc_jax.sweep.rate_search import search_learning_rate
from rmc_jax.sweep.runner import Sweep
from rmc_jax.sweep.subprocesses import Subprocesses
from rmc_jax.sweep.trials import DIVERGED, FAILED, CellTrials, Trial

logger = logging.getLogger(__name__)

_DIVERGENCE_MESSAGE = "is not finite at step"  # Of the training loop's error.


@dataclasses.dataclass(frozen=True)
class Budget:
  """The runs that every cell gets.

  Attributes:
    rates: the initial learning rates, which are trained with the first seed.
    extra_rate_count: the most rates to add while the best is the highest or lowest.
    seeds: those to train at the selected rate.
  """

  rates: Sequence[float]
  extra_rate_count: int
  seeds: Sequence[int]


class Comparison:
  """Executes a plan in the directory of `sweep`, and updates its summary files."""

  def __init__(self, sweep: Sweep, plan: Plan, budget: Budget) -> None:
    self._sweep, self._plan, self._budget = sweep, plan, budget
    self.cells = [CellTrials(cell) for cell in plan.cells]
    self._subprocesses, self._summary_lock = Subprocesses(), threading.Lock()
    self._error: BaseException | None = None

  def run(self, job_count: int) -> str:
    """Trains `job_count` cells at a time, and returns the content of comparison.md."""
    for file in self._sweep.path.glob("*/config.json"):
      self._check_data(RunDir(file.parent))
    if not (self._sweep.path / comparison_report.MARKDOWN_FILE).exists():
      self._write_summary()  # It marks the directory for a data.path that contains it.
    with self._subprocesses, concurrent.futures.ThreadPoolExecutor(job_count) as pool:
      list(pool.map(self._train_cell, self.cells))
    return self._write_summary()

  def _check_data(self, rundir: RunDir) -> None:
    if rundir.read_record()["data"] != json.loads(json.dumps(self._plan.data)):
      raise UsageError(
        f"the run {rundir.path} has other data, so it is not comparable. Restore the "
        "data and its config, or choose another --workdir"
      )

  def _write_summary(self) -> str:
    with self._summary_lock:
      return comparison_report.write_summary(
        RunDir(self._sweep.path), self._plan, self.cells, self._budget.seeds
      )

  def _train_cell(self, cell: CellTrials) -> None:
    budget, sign = self._budget, 1 if self._plan.higher_is_better else -1

    def evaluate_rate(rate: float) -> float | None:
      score = self._run_trial(cell, rate, budget.seeds[0]).valid_score
      return None if score is None else sign * score

    try:
      cell.rate, cell.edge = search_learning_rate(
        evaluate_rate, budget.rates, budget.extra_rate_count
      )
      if cell.rate is not None:
        for seed in budget.seeds[1:]:
          self._run_trial(cell, cell.rate, seed)
      cell.is_complete = True
    except BaseException as error:
      self._error = error  # It stops the other cells before their next runs.
      raise

  def _run_trial(self, cell: CellTrials, rate: float, seed: int) -> Trial:
    """Trains one run unless it has finished, and adds it to `cell`."""
    if self._error:
      raise self._error
    values = cell.plan.values | {"optimizer.learning_rate": rate}
    point = make_point(list(values), list(map(str, values.values())), seed)
    is_new = not self._sweep.is_finished(point)
    description = f"{cell.plan.name}, learning rate {rate:g}, seed {seed}"
    if is_new:
      logger.info("%s: logging to %s", description, self._sweep.get_log_path(point))
    if is_new and (error := self._sweep.run_point(point, self._subprocesses)):
      status = DIVERGED if _DIVERGENCE_MESSAGE in error else FAILED
      trial = Trial(rate, Outcome(point, status), error=error)
    else:
      self._check_data(RunDir(self._sweep.path / point.name))
      trial = self._read_trial(rate, self._sweep.read_outcome(point))
    cell.trials.append(trial)
    if is_new:
      score = f"validation {self._plan.score} {format_value(trial.valid_score)}"
      logger.info("%s: %s", description, trial.error or score)
      self._write_summary()
    return trial

  def _read_trial(self, rate: float, outcome: Outcome) -> Trial:
    name = self._plan.score
    valid_score = outcome.get_best_validation(name)
    test_score = (outcome.result or {}).get(name)
    if all(s is not None and math.isfinite(s) for s in (valid_score, test_score)):
      return Trial(rate, outcome, valid_score, test_score)
    error = f"{name} is {valid_score} on validation and {test_score} on test"
    return Trial(rate, Outcome(outcome.point, DIVERGED), error=error)

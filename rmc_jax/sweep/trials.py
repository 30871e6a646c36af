"""The runs of a comparison, by cell."""

import dataclasses

from rmc_jax.sweep.groups import Outcome
from rmc_jax.sweep.planning import CellPlan

DIVERGED, FAILED = "diverged", "failed"


@dataclasses.dataclass(frozen=True)
class Trial:
  """One run. It has either both scores or an `error`."""

  rate: float
  outcome: Outcome
  valid_score: float | None = None
  test_score: float | None = None
  error: str = ""


@dataclasses.dataclass
class CellTrials:
  """One cell's runs so far.

  Attributes:
    plan: its size and costs.
    trials: its runs, in the order of training.
    rate: the selected learning rate. None during the search, or if all rates failed.
    edge: 1 or -1 if the search ended with `rate` as the highest or lowest, or else 0.
    is_complete: whether all of its runs have ended.
  """

  plan: CellPlan
  trials: list[Trial] = dataclasses.field(default_factory=list)
  rate: float | None = None
  edge: int = 0
  is_complete: bool = False

  def list_selected(self) -> list[Trial]:
    """Returns the runs at the selected rate, including those that failed."""
    return [trial for trial in self.trials if trial.rate == self.rate]

  def has_failure(self) -> bool:
    """Returns whether a run failed, other than by diverging at an unselected rate."""
    return self.rate is None or any(
      trial.error and (trial.rate == self.rate or trial.outcome.status == FAILED)
      for trial in self.trials
    )

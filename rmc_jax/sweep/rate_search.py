"""Selects a learning rate by validation score, extending the grid at its edges."""

import math
import statistics
from collections.abc import Callable, Sequence

_DEFAULT_RATIO = 3


def _round_rate(rate: float) -> float:
  return float(f"{rate:.3g}")


def make_default_rates(rate: float) -> list[float]:
  """Returns `rate` between a lower and a higher one."""
  return [_round_rate(rate / _DEFAULT_RATIO), rate, _round_rate(rate * _DEFAULT_RATIO)]


def find_edge(scores: dict[float, float | None]) -> int:
  """Returns 1 or -1 if a higher or lower rate than those of `scores` may be better.

  That is the case if only the highest or the lowest rate has the best score. If no rate
  has a score, the result is -1. It is 0 otherwise, and for a single rate.
  """
  rates = sorted(scores)
  best = max((score for score in scores.values() if score is not None), default=None)
  best_rates = [rate for rate in rates if scores[rate] == best]
  if len(rates) == 1:
    return 0
  if best is None or best_rates == rates[:1]:
    return -1
  return int(best_rates == rates[-1:])


def search_learning_rate(
  evaluate_rate: Callable[[float], float | None],
  rates: Sequence[float],
  extra_rate_count: int,
) -> tuple[float | None, int]:
  """Returns the best rate, or None if all failed, and the final `find_edge`.

  Of rates with equal scores, the best is the one closest to the middle of `rates`.

  Args:
    evaluate_rate: returns a score to maximize, or None if training failed.
    rates: the initial grid.
    extra_rate_count: the most rates to add. Each continues the ratio at an edge.
  """
  scores = {rate: evaluate_rate(rate) for rate in rates}
  for _ in range(extra_rate_count):
    if not (direction := find_edge(scores)):
      break
    *_, neighbor, edge = sorted(scores, reverse=direction < 0)
    if (rate := _round_rate(edge * edge / neighbor)) in scores:
      break
    scores[rate] = evaluate_rate(rate)
  middle = statistics.geometric_mean(rates)
  ranking = [
    (-score, abs(math.log(rate / middle)), rate)
    for rate, score in scores.items()
    if score is not None
  ]
  return min(ranking)[-1] if ranking else None, find_edge(scores)

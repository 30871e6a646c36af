"""Slot health in a run's log."""

import logging

from rmc_jax.core import slot_health
from rmc_jax.train.task import Mean, Traced
from rmc_jax.typing import Metrics

logger = logging.getLogger(__name__)
_COLLAPSE_THRESHOLD = 0.999
_RECOVERY_THRESHOLD = 0.99  # Hysteresis, to avoid a warning at every logged step.


def sum_slot_health(traces: list[Traced]) -> dict[str, Mean]:
  """Sums the metrics of `slot_health` over all sequences of all traces."""
  totals: dict[str, Mean] = {}
  for trace, lengths in traces:
    for name, values in slot_health(trace, lengths).items():
      total, count = totals.get(name, Mean(0.0, 0.0))
      totals[name] = Mean(total + values.sum(), count + values.size)
  return totals


class SlotCollapseMonitor:
  """Logs when the memory slots collapse to one value, and when they recover."""

  def __init__(self) -> None:
    self._is_collapsed = False

  def update(self, step: int, health: Metrics) -> None:
    similarity = health.get("slot_similarity", 0)
    if similarity > _COLLAPSE_THRESHOLD and not self._is_collapsed:
      self._is_collapsed = True
      logger.warning(
        "At step %d the memory slots have become identical, so they hold no more than "
        "one slot would; the enhanced core (model.rmc.enhanced) keeps them distinct.",
        step,
      )
    elif similarity < _RECOVERY_THRESHOLD and self._is_collapsed:
      self._is_collapsed = False
      logger.info("At step %d the memory slots differ again.", step)

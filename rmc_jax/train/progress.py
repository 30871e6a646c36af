"""Console output: the package's log messages and a run's progress."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

import tqdm

from rmc_jax.formatting import format_metrics
from rmc_jax.runs.metrics import STAGE
from rmc_jax.typing import JsonDict

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10


class _TqdmLoggingHandler(logging.Handler):
  def emit(self, record: logging.LogRecord) -> None:
    try:
      tqdm.tqdm.write(self.format(record), sys.stderr)
    except Exception:  # A closed pipe or a full disk must not stop training.
      self.handleError(record)


@contextlib.contextmanager
def log_to_console(verbose: bool = True) -> Iterator[None]:
  """Prints the package's log while open, unless its logger already has a handler."""
  package = logging.getLogger("rmc_jax")
  if package.handlers:
    yield
    return
  handler, level, propagate = _TqdmLoggingHandler(), package.level, package.propagate
  package.addHandler(handler)
  package.setLevel(logging.INFO if verbose else logging.WARNING)
  package.propagate = False
  try:
    yield
  finally:
    package.removeHandler(handler)
    package.setLevel(level)
    package.propagate = propagate


class Progress:
  """A progress bar on a terminal, and plain log lines elsewhere."""

  def __init__(self, score: str, step: int, end: int) -> None:
    self._bar = tqdm.tqdm(
      total=end, initial=step, unit="step", disable=None, dynamic_ncols=True
    )
    self._end = end
    self._metric_names = ("loss", score, STAGE, f"valid/{score}")
    self._latest_metrics: JsonDict = {}
    self._start: tuple[int, float] | None = None
    self._last_line = 0.0

  def set_step(self, step: int) -> None:
    """Records that `step` updates are complete."""
    if self._start is None:  # The first dispatch compiles, so timing starts after it.
      self._start = step, time.monotonic()
      self._bar.n = self._bar.last_print_n = step
      self._bar.unpause()
    self._bar.update(step - self._bar.n)

  def log(self, row: JsonDict) -> None:
    """Displays one step's metrics."""
    step, now = row["step"], time.monotonic()
    metrics = {name: row[name] for name in self._metric_names if name in row}
    self._latest_metrics |= metrics
    self._bar.set_postfix_str(format_metrics(self._latest_metrics))
    is_due = (
      now - self._last_line > _SECONDS_BETWEEN_LINES or self._metric_names[-1] in row
    )
    if self._bar.disable and is_due:
      self._last_line, throughput = now, ""
      if self._start and step > self._start[0]:
        steps_per_second = (step - self._start[0]) / (now - self._start[1])
        remaining = tqdm.tqdm.format_interval((self._end - step) / steps_per_second)
        throughput = f", {steps_per_second:.3g} steps/s, {remaining} left"
      logger.info(
        "step %d/%d: %s%s", step, self._end, format_metrics(metrics), throughput
      )

  def close(self) -> None:
    self._bar.close()

"""Runs Python subprocesses that stop, and save their state, when this process does."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any, Self

from rmc_jax.errors import Interrupted

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Subprocesses:
  """Forwards SIGINT and SIGTERM to its subprocesses while it is open.

  The main thread must open it. Any thread may call `run_python`.
  """

  def __init__(self) -> None:
    self._processes: set[subprocess.Popen] = set()
    self._received_signal = 0

  def __enter__(self) -> Self:
    self._previous_handlers = {
      number: signal.signal(number, self._forward_signal) for number in _STOP_SIGNALS
    }
    return self

  def __exit__(self, *_: object) -> None:
    for number, handler in self._previous_handlers.items():
      signal.signal(number, handler)
    self._check_signal()

  def _forward_signal(self, number: int, _: object) -> None:
    self._received_signal = self._received_signal or number
    for process in list(self._processes):
      process.send_signal(number)

  def _check_signal(self) -> None:
    if self._received_signal:
      raise Interrupted(self._received_signal)

  def run_python(self, arguments: Sequence[str], log: IO[Any] | None = None) -> int:
    """Returns the exit code, or raises Interrupted after a signal.

    Args:
      arguments: those of the interpreter.
      log: receives standard output and error. By default they are inherited.
    """
    self._check_signal()
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=log, stderr=log) as process:
      self._processes.add(process)
      if self._received_signal:  # It arrived while the process was starting.
        process.send_signal(self._received_signal)
    self._processes.remove(process)
    self._check_signal()
    return process.returncode

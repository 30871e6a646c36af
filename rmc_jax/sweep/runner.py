"""Runs an experiment at every point of a grid, one subprocess per run."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock

from rmc_jax.errors import UsageError
from rmc_jax.formatting import escape_markdown, format_markdown_table
from rmc_jax.report.html import render_page, render_plot, render_table
from rmc_jax.runs.directory import RunDir
from rmc_jax.sweep.experiment import get_program
from rmc_jax.sweep.grid import Point, recover_point
from rmc_jax.sweep.groups import Outcome, read_outcome
from rmc_jax.sweep.subprocesses import Subprocesses
from rmc_jax.sweep.summary import Summary
from rmc_jax.typing import JsonDict

_USAGE_EXIT_CODE = 2


def _get_last_line(output: bytes) -> str:
  lines = output.decode(errors="replace").strip().splitlines()
  return lines[-1].removeprefix("error: ") if lines else "no output"


class Sweep:
  """A directory with a run directory for each grid point, their logs and a summary.

  Args:
    experiment: a name such as "nth_farthest", any dotted module, or a .py file.
    shared_flags: the flags of every run.
    points: the grid.
    workdir: the directory, on a file system that supports locks.
  """

  def __init__(
    self,
    experiment: str,
    shared_flags: Sequence[str],
    points: Sequence[Point],
    workdir: str,
  ) -> None:
    self._program = get_program(experiment)
    self._shared_flags, self._points = shared_flags, points
    self._files = RunDir(workdir)
    if not self._files.is_local:
      raise UsageError(f"a sweep's workdir must be on a file system, got {workdir}")
    self.path = Path(self._files.path)
    self._logs = RunDir(self.path / "logs")
    if self._files.has_run():
      raise UsageError(f"{self.path} holds a single run. Choose another workdir")

  def _get_arguments(self, point: Point) -> list[str]:
    return [*self._program, *self._shared_flags, *point.flags]

  def _read_status(self, name: str) -> JsonDict:
    """Returns the "arguments" and the exit "code" of a run's last attempt, if any."""
    file = self._logs.path / f"{name}.json"
    return json.loads(file.read_bytes()) if file.exists() else {}

  def has_result(self, name: str) -> bool:
    """Returns whether the run has finished, possibly with other shared flags."""
    result = self.path / name / "result.json"
    return self._read_status(name).get("code") == 0 and result.exists()

  def is_finished(self, point: Point) -> bool:
    """Returns whether the run has finished with the current command."""
    arguments = self._read_status(point.name).get("arguments")
    return arguments == self._get_arguments(point) and self.has_result(point.name)

  def check_flags(self, point: Point) -> None:
    """Raises if the experiment, a flag or a config key is unknown."""
    command = [sys.executable, *self._get_arguments(point), "--check_keys"]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
      raise UsageError(_get_last_line(process.stderr))

  def run_point(self, point: Point, subprocesses: Subprocesses) -> str | None:
    """Starts or resumes one run, and returns its error message if it fails.

    Raises:
      UsageError: the run has a result, and the trainer rejects the current flags
        because they do not match its stored config or data.
    """
    self._logs.path.mkdir(parents=True, exist_ok=True)
    arguments, log_path = self._get_arguments(point), self.get_log_path(point)
    with log_path.open("ab") as log:
      workdir = f"--workdir={self.path / point.name}"
      code = subprocesses.run_python([*arguments, workdir], log)
    if code == _USAGE_EXIT_CODE and self.has_result(point.name):
      raise UsageError(_get_last_line(log_path.read_bytes()))
    self._logs.write_json(f"{point.name}.json", {"arguments": arguments, "code": code})
    if code < 0:
      return f"killed by {signal.Signals(-code).name}"
    return _get_last_line(log_path.read_bytes()) if code else None

  def get_log_path(self, point: Point) -> Path:
    return self.path / "logs" / f"{point.name}.log"

  def read_outcomes(self) -> list[Outcome]:
    """Returns the grid's runs, and then the directory's other finished runs."""
    points = {point.name: point for point in self._points}
    for name in sorted(file.stem for file in self.path.glob("logs/*.json")):
      if name in points or not (self.path / name).is_dir() or not self.has_result(name):
        continue
      if point := recover_point(name, self._read_status(name)["arguments"]):
        points[name] = point
    return list(map(self.read_outcome, points.values()))

  def read_outcome(self, point: Point) -> Outcome:
    status = self._read_status(point.name)
    if self.has_result(point.name):
      return read_outcome(RunDir(self.path / point.name), point, status["arguments"])
    return Outcome(point, "failed" if status.get("code") else "not run")

  def write_summary(self, metric: str | None) -> str:
    """Writes sweep.md and sweep.html, and returns the content of sweep.md."""
    self.path.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(self.path / ".lock"):  # Array tasks may finish together.
      summary = Summary.from_outcomes(self.read_outcomes(), metric)
      rows = summary.make_table()
      sections = [render_table(rows), *map(render_plot, summary.make_plots())]
      self._files.write("sweep.html", render_page(f"Sweep: {self.path.name}", sections))
      cells = [list(map(escape_markdown, row)) for row in rows]
      self._files.write("sweep.md", text := format_markdown_table(cells, align=True))
    return text

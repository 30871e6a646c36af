"""The files of a run's directory. docs/training.md describes them."""

import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import fsspec
from etils import epath

from rmc_jax.config.records import read_record
from rmc_jax.errors import UsageError, format_path_hint
from rmc_jax.files import parse_json, to_absolute_path, write_atomically
from rmc_jax.typing import JsonDict


class RunDir:
  """Reads and writes one run's files. Only one process may write."""

  def __init__(self, path: epath.PathLike) -> None:
    self.path = epath.Path(to_absolute_path(path))
    self.checkpoints = self.path / "checkpoints"
    # Raises if the writer has lost its lease on the directory.
    self.check_lock: Callable[[], None] = lambda: None

  @property
  def is_local(self) -> bool:
    """False for object storage, which has no locks and no renaming."""
    return "://" not in str(self.path)

  def write(self, name: str, text: str) -> None:
    """Replaces a file atomically."""
    self.check_lock()
    if self.is_local:
      write_atomically(Path(self.path / name), text.encode())
    else:
      (self.path / name).write_bytes(text.encode())

  def append(self, name: str, content: bytes) -> None:
    """Appends to a file or creates it, at a cost that does not depend on its size."""
    self.check_lock()
    file = self.path / name
    if self.is_local:
      file.parent.mkdir(exist_ok=True)
      size = os.path.getsize(file) if file.exists() else 0
      try:
        with open(file, "ab") as stream:
          stream.write(content)
      except OSError:
        os.truncate(file, size)  # A retry must not follow a partial record.
        raise
    elif file.exists():
      # Objects are immutable, but Cloud Storage concatenates them on the server.
      batch = self.path / f".batch-{time.time_ns()}"
      batch.write_bytes(content)
      try:
        fsspec.filesystem("gcs").merge(str(file), [str(file), str(batch)])
      finally:
        batch.unlink()
    else:
      file.write_bytes(content)

  def write_json(self, name: str, content: Mapping[str, Any]) -> None:
    self.write(name, json.dumps(content, indent=2) + "\n")

  def has_run(self) -> bool:
    return (self.path / "config.json").exists()

  def read_record(self) -> JsonDict:
    """Returns the migrated content of config.json."""
    if not self.has_run():
      hint = (
        format_path_hint(Path(self.path))
        if self.is_local and not self.path.exists()
        else ""
      )
      raise UsageError(
        f"{self.path} is not a run directory: it has no config.json{hint}"
      )
    return read_record(self.path / "config.json")

  def read_result(self) -> JsonDict | None:
    """Returns the content of result.json, or None if the run has not finished."""
    result = self._read_json("result.json")
    if result is not None and not isinstance(result, dict):
      raise UsageError(f"{self.path / 'result.json'} must hold a JSON object")
    return result

  def read_latest_step(self) -> int:
    """Returns the step of the latest checkpoint or of the result, or else 0."""
    return max(
      [(self.read_result() or {}).get("step", 0), *self.list_checkpoint_steps()]
    )

  def read_analyses(self) -> dict[str, list[JsonDict]]:
    """Returns the tables that `rmc evaluate` has stored, by title."""
    return self._read_json("analyses.json") or {}

  def read_visualizations(self) -> JsonDict:
    """Returns the content of exhibits.json: the task's visualizations."""
    return self._read_json("exhibits.json") or {}

  def _read_json(self, name: str) -> Any:
    file = self.path / name
    return parse_json(file, file.read_bytes()) if file.exists() else None

  def read_metrics(self) -> list[JsonDict]:
    """Returns the rows of metrics.jsonl, without a truncated last line."""
    file = self.path / "metrics.jsonl"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    rows = [parse_json(file, line) for line in lines if line.strip()]
    if not all(isinstance(row, dict) and "step" in row for row in rows):
      raise UsageError(f"each line of {file} must be a JSON object with a 'step'")
    # A batch is stored twice if it was retried after a write that did succeed.
    return list({row["step"]: row for row in rows}.values())

  def write_metrics(self, rows: list[JsonDict]) -> None:
    self.write("metrics.jsonl", _format_lines(rows))

  def append_metrics(self, rows: list[JsonDict]) -> None:
    self.append("metrics.jsonl", _format_lines(rows).encode())

  def list_checkpoint_directories(self) -> list[epath.Path]:
    """Lists checkpoints/, which in object storage does not exist while empty."""
    return list(self.checkpoints.iterdir()) if self.checkpoints.exists() else []

  def list_checkpoint_steps(self) -> list[int]:
    """Returns the steps of the committed checkpoints, in increasing order."""
    # Orbax commits by renaming on a file system, and by a marker file in a bucket.
    return sorted(
      int(directory.name)
      for directory in self.list_checkpoint_directories()
      if directory.name.isdecimal()
      and (self.is_local or (directory / "commit_success.txt").exists())
    )


def _format_lines(rows: list[JsonDict]) -> str:
  return "".join(json.dumps(row) + "\n" for row in rows)

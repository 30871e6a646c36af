"""Paths, JSON files, and atomic writes to a local file system."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from etils import epath

from rmc_jax.errors import UsageError


def to_absolute_path(path: epath.PathLike) -> str:
  """Returns `path` as an absolute path. URLs such as gs://... stay URLs."""
  text = os.fspath(path)
  is_remote = "://" in text or text.startswith("/gs/")
  return (
    str(epath.Path(text)) if is_remote else os.path.abspath(os.path.expanduser(text))
  )


def strip_paths(value: Any, key: str = "") -> Any:
  """Returns JSON data with each path reduced to its last component, for sharing.

  A string counts as a path if it is absolute, starts with ~/ or is a URL.
  """
  if isinstance(value, dict):
    return {strip_paths(k): strip_paths(item, k) for k, item in value.items()}
  if isinstance(value, list):
    return [strip_paths(item, key) for item in value]
  if not isinstance(value, str):
    return value
  if key == "cache_dir":  # Selects the default cache of whoever opens the data.
    return ""
  if os.path.isabs(value) or value.startswith("~/") or "://" in value:
    return PurePath(value).name or value
  return value


def parse_json(file: epath.Path, content: bytes) -> Any:
  """Parses `content`, and raises a UsageError that names `file` if it is invalid."""
  try:
    return json.loads(content)
  except (ValueError, RecursionError) as error:
    raise UsageError(f"{file} is not valid JSON: {error}") from None


def write_atomically(file: Path, content: bytes) -> None:
  """Replaces `file`, so that a crash leaves either its old or its new content."""
  temporary_path = file.with_name(f".{file.name}.draft")
  temporary_path.write_bytes(content)
  _commit([temporary_path], temporary_path, file)


@contextlib.contextmanager
def stage_directory(directory: Path, staging_name: str) -> Iterator[Path]:
  """Yields a new sibling of `directory`, which replaces it unless the block raises.

  Args:
    directory: must be absent or empty.
    staging_name: the name of the sibling, which must not exist.
  """
  staging_directory = directory.parent / staging_name
  staging_directory.mkdir(parents=True)
  try:
    yield staging_directory
    _commit(list(staging_directory.iterdir()), staging_directory, directory)
  finally:
    shutil.rmtree(staging_directory, ignore_errors=True)


def _commit(files: list[Path], source: Path, target: Path) -> None:
  """Flushes `files` to the disk, and then renames `source` to `target`."""
  for file in files:
    with open(file, "r+b") as stream:
      os.fsync(stream.fileno())
  source.replace(target)

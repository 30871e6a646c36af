"""Cache directories that are created once, atomically."""

import contextlib
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from rmc_jax.files import stage_directory

logger = logging.getLogger(__name__)


def get_cache_root(cache_dir: str = "") -> Path:
  """Returns the directory for downloaded and prepared corpora."""
  default = platformdirs.user_cache_path("rmc_jax") / "corpora"
  return Path(cache_dir).expanduser() if cache_dir else default


def create_once(directory: Path, write_files: Callable[[Path], None]) -> Path:
  """Creates a missing `directory` with `write_files`, and deletes its siblings."""
  if directory.exists():
    return directory
  directory.parent.mkdir(parents=True, exist_ok=True)
  lock = filelock.FileLock(directory.parent / ".lock")
  try:
    lock.acquire(blocking=False)
  except filelock.Timeout:
    logger.warning("Waiting for another process to finish %s.", directory)
    lock.acquire()
  with contextlib.ExitStack() as stack:
    stack.callback(lock.release)
    if directory.exists():
      return directory
    staging_directory = directory.with_name("staging")
    # Renaming before deleting ensures that a crash leaves no partial version in use.
    for sibling in [
      staging_directory,
      *(path for path in directory.parent.iterdir() if path.is_dir()),
    ]:
      if sibling.exists():
        shutil.rmtree(sibling.rename(staging_directory))
    with stage_directory(directory, staging_directory.name):
      write_files(staging_directory)
    return directory

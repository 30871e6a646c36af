"""Validates and locks a run directory, without modifying unrelated files."""

import contextlib
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from rmc_jax.config.records import MIGRATED_KEYS, diff_run_records
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.lease import Lease
from rmc_jax.typing import JsonDict

_LOCK = ".lock"
_RENAME_PROBES = (".rename-probe", ".rename-probe-done")
_IGNORED_FILES = {
  _LOCK,
  *_RENAME_PROBES,
  ".config.json.draft",
  ".DS_Store",
  "lost+found",
}


def _check_contents(
  rundir: RunDir, record: JsonDict, derived_keys: Collection[str]
) -> None:
  if rundir.has_run():
    if changes := diff_run_records(rundir.read_record(), record, derived_keys):
      raise UsageError(
        f"{rundir.path} holds another run: {'; '.join(changes)}. Choose another "
        f"workdir, or resume that run with --config={rundir.path / 'config.json'}"
      )
    step, num_steps = rundir.read_latest_step(), record["config"]["num_steps"]
    if step > num_steps:
      raise UsageError(
        f"num_steps is {num_steps}, but the run in {rundir.path} is at step {step}"
      )
  elif rundir.path.exists():
    if not rundir.path.is_dir():
      raise UsageError(f"the workdir {rundir.path} is a file")
    if other_files := sorted(
      {file.name for file in rundir.path.iterdir()} - _IGNORED_FILES
    ):
      raise UsageError(
        f"{rundir.path} is not a run directory and has other files, such as "
        f"{other_files[0]!r}. Choose an empty or new workdir"
      )


@contextlib.contextmanager
def _acquire_lock(rundir: RunDir) -> Iterator[None]:
  """Holds a lock that needs no cleanup if the process is killed."""
  if not rundir.is_local:
    with Lease(rundir.path / _LOCK) as lease:
      rundir.check_lock = lease.check
      yield
    return
  lock = filelock.FileLock(rundir.path / _LOCK)
  try:
    lock.acquire(blocking=False)
  except filelock.Timeout:
    raise UsageError(f"{rundir.path} is in use by another run") from None
  try:
    yield
  finally:
    lock.release()


def _check_directory_rename(rundir: RunDir) -> None:
  """Raises unless a non-empty directory can be renamed, as each local save requires."""
  source, target = (Path(rundir.path) / name for name in _RENAME_PROBES)
  shutil.rmtree(target, ignore_errors=True)
  source.mkdir(exist_ok=True)
  try:
    (source / "file").write_bytes(b"probe")
    try:
      source.rename(target)
    except OSError as error:
      raise UsageError(
        f"the file system of {rundir.path} cannot rename directories "
        f"({error.strerror or error}), which saving a checkpoint requires. If it is a "
        "gcsfuse mount, pass the bucket itself: --workdir=gs://BUCKET/PATH"
      ) from None
  finally:
    for directory in (source, target):
      shutil.rmtree(directory, ignore_errors=True)


@contextlib.contextmanager
def lock_run_directory(
  rundir: RunDir, record: JsonDict, derived_keys: Collection[str] = ()
) -> Iterator[None]:
  """Locks a directory that is new or has this same run, and writes its config.json.

  Args:
    rundir: the directory.
    record: the content of config.json.
    derived_keys: config keys that may differ from the stored ones.
  """
  _check_contents(rundir, record, derived_keys)  # Before the lock, which is a file too.
  rundir.path.mkdir(parents=True, exist_ok=True)
  with _acquire_lock(rundir):
    _check_contents(rundir, record, derived_keys)
    if rundir.is_local:
      _check_directory_rename(rundir)
    if rundir.has_run() and (keys := rundir.read_record().get(MIGRATED_KEYS)):
      record = record | {MIGRATED_KEYS: keys}
    rundir.write_json("config.json", record)
    yield

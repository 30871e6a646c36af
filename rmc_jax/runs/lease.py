"""A lock for object storage: a lease file that its holder renews with heartbeats."""

import logging
import threading
import time
import uuid
from typing import Self

from etils import epath

from rmc_jax.errors import TrainingError, UsageError

logger = logging.getLogger(__name__)


class Lease:
  """A context manager that holds a lease, which expires after six missed heartbeats.

  Only the file's content is compared, never timestamps, so clock skew has no effect.
  """

  def __init__(self, file: epath.Path, heartbeat_seconds: float = 5.0) -> None:
    self._file, self._heartbeat_seconds = file, heartbeat_seconds
    self._owner, self._heartbeat_count = uuid.uuid4().hex, 0
    self._closing = threading.Event()
    self._file_lock = threading.Lock()  # Some stores truncate before writing.
    self._thread = threading.Thread(target=self._renew_until_closed, daemon=True)

  def __enter__(self) -> Self:
    in_use_error = UsageError(f"{self._file.parent} is in use by another run")
    if (initial_content := self._read_content()) is not None:
      logger.info("Waiting for the lease %s to expire.", self._file)
      for _ in range(6):
        time.sleep(self._heartbeat_seconds)
        content = self._read_content()
        if content is None:
          break
        if content != initial_content:
          raise in_use_error
    self._write_heartbeat()
    # If two processes acquire the lease concurrently, the last write wins.
    time.sleep(self._heartbeat_seconds / 2)
    if not self._is_owner():
      raise in_use_error
    self._thread.start()
    return self

  def __exit__(self, *_: object) -> None:
    self._closing.set()
    self._thread.join()
    if self._is_owner():
      self._file.unlink()

  def check(self) -> None:
    """Raises if another run has acquired the lease, as it may after a stall."""
    if not self._is_owner():
      raise TrainingError(f"another run has acquired the lease on {self._file.parent}")

  def _read_content(self) -> str | None:
    """Returns None if the file is missing. It may be empty during a heartbeat."""
    try:
      with self._file_lock:
        return self._file.read_text()
    except FileNotFoundError:
      return None

  def _is_owner(self) -> bool:
    return (self._read_content() or "").startswith(self._owner)

  def _write_heartbeat(self) -> None:
    self._heartbeat_count += 1
    with self._file_lock:
      self._file.write_text(f"{self._owner} {self._heartbeat_count}\n")

  def _renew_until_closed(self) -> None:
    while not self._closing.wait(self._heartbeat_seconds):
      try:
        if not self._is_owner():
          return
        self._write_heartbeat()
      except Exception as error:  # Storage clients raise their own exception types.
        logger.warning("Could not renew %s: %s", self._file, error)

"""Writes metrics.jsonl and TensorBoard events without blocking the training loop."""

import logging
import struct
import threading
import time
from collections.abc import Callable

from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from rmc_jax.runs.directory import RunDir
from rmc_jax.typing import JsonDict

logger = logging.getLogger(__name__)
_LOCAL_INTERVAL_SECONDS = 1.0
_REMOTE_INTERVAL_SECONDS = 30.0
_REMOTE_MIN_INTERVAL_SECONDS = 1.1  # Cloud Storage: one write per second per object.
_FLUSH_TIMEOUT_SECONDS = 5.0


class BatchWriter[T]:
  """Passes queued items to `write_batch` in a daemon thread.

  A batch whose write raises stays queued and is retried with the next batch.

  Args:
    name: the destination, for warnings.
    write_batch: writes all the given items, or raises.
    interval: the seconds between batches.
    min_interval: the seconds between batches when a flush is requested.
  """

  def __init__(
    self,
    name: str,
    write_batch: Callable[[list[T]], None],
    interval: float,
    min_interval: float = 0.0,
  ) -> None:
    self._name, self._write_batch = name, write_batch
    self._interval, self._min_interval = interval, min_interval
    self._pending: list[T] = []
    self._condition = threading.Condition()
    self._is_flush_requested = self._is_failing = self._is_closed = False
    threading.Thread(target=self._write_batches, daemon=True).start()

  def append(self, item: T) -> None:
    with self._condition:
      self._pending.append(item)
      self._condition.notify_all()

  def flush(self) -> None:
    """Waits, up to a timeout, for the queue to drain. Does not wait after a failure."""
    with self._condition:
      self._is_flush_requested = bool(self._pending)
      self._condition.notify_all()
      if not self._condition.wait_for(
        lambda: self._is_failing or not self._pending, _FLUSH_TIMEOUT_SECONDS
      ):
        self._record_failure(f"no response in {_FLUSH_TIMEOUT_SECONDS:g} seconds")

  def close(self) -> None:
    """Makes a last attempt to write the queue, and stops the thread."""
    with self._condition:
      self._is_failing = False
      self.flush()
      self._is_closed = True
      self._condition.notify_all()

  def _record_failure(self, reason: str) -> None:
    if not self._is_failing:
      logger.warning("Could not write %s: %s", self._name, reason)
    self._is_failing = True

  def _write_batches(self) -> None:
    while True:
      time.sleep(self._min_interval)
      with self._condition:
        self._condition.wait_for(lambda: self._pending or self._is_closed)
        if self._is_closed:
          return
        batch, self._is_flush_requested = list(self._pending), False
      failure = None
      try:
        self._write_batch(batch)
      except Exception as error:  # Storage clients raise their own exception types.
        failure = f"{type(error).__name__}: {error}"
      with self._condition:
        if failure:
          self._record_failure(failure)
        else:
          del self._pending[: len(batch)]
          self._is_failing = False
        self._condition.notify_all()
        self._condition.wait_for(
          lambda: self._is_flush_requested or self._is_closed, self._interval
        )


def _encode_record(event: Event) -> bytes:
  """Returns `event` as a TFRecord: its length and its bytes, each with a CRC."""
  data = event.SerializeToString()
  fields = struct.pack("<Q", len(data)), data
  return b"".join(field + struct.pack("<I", masked_crc32c(field)) for field in fields)


class LogWriter:
  """Writes rows of metrics to metrics.jsonl and to a new TensorBoard event file.

  tensorboardX's `SummaryWriter` is not used: its bounded queue blocks forever once a
  flush has raised, and each flush to Cloud Storage uploads the whole file again.
  """

  def __init__(self, rundir: RunDir, first_step: int) -> None:
    intervals = (
      (_LOCAL_INTERVAL_SECONDS, 0.0)
      if rundir.is_local
      else (_REMOTE_INTERVAL_SECONDS, _REMOTE_MIN_INTERVAL_SECONDS)
    )
    # TensorBoard reads event files in the order of their names.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    name = f"tensorboard/events.out.tfevents.{seconds}.rmc.{nanoseconds:09}"

    def write_events(events: list[Event]) -> None:
      rundir.append(name, b"".join(map(_encode_record, events)))

    self._metrics = BatchWriter("metrics.jsonl", rundir.append_metrics, *intervals)
    self._events = BatchWriter("TensorBoard events", write_events, *intervals)
    self._append_event(file_version="brain.Event:2")
    # Makes TensorBoard discard what a killed process logged from this step on.
    self._append_event(step=first_step, session_log=SessionLog(status=SessionLog.START))

  def _append_event(self, **fields: object) -> None:
    self._events.append(Event(wall_time=time.time(), **fields))

  def append(self, row: JsonDict) -> None:
    self._metrics.append(row)
    for name, value in row.items():
      if name != "step" and isinstance(value, int | float):
        self._append_event(step=row["step"], summary=summary.scalar(name, value))

  def flush(self) -> None:
    """Flushes metrics.jsonl, whose rows must be stored before their checkpoint."""
    self._metrics.flush()

  def close(self) -> None:
    self._metrics.close()
    self._events.close()

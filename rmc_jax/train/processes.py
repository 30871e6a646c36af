"""Coordination between processes. A single process needs no communication."""

import collections
import json
import signal
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils

from rmc_jax.errors import Interrupted, TrainingError, UsageError


def is_leader() -> bool:
  """Returns whether this is process 0, which writes the run's files."""
  return jax.process_index() == 0


def describe_devices() -> str:
  """Lists each process's devices, so that an unused accelerator is visible."""
  device_ids = collections.defaultdict(list)
  for device in jax.devices():
    device_ids[device.process_index].append(device.id)
  description = "; ".join(
    f"process {index} has {ids}" for index, ids in sorted(device_ids.items())
  )
  kind = jax.devices()[0].device_kind
  counts = f"{len(device_ids)} process(es), {jax.device_count()} {kind} device(s)"
  return f"{counts}: {description}"


def all_reduce_max(number: int) -> int:
  """Returns the maximum of `number` over all processes. All must call it."""
  if jax.process_count() == 1:
    return number
  return int(multihost_utils.process_allgather(np.int32(number)).max())


def gather(arrays: Any) -> Any:
  """Returns sharded arrays as full host arrays. All processes must call it."""
  if jax.process_count() == 1:
    return jax.device_get(arrays)
  return multihost_utils.process_allgather(arrays, tiled=True)


def on_leader(function: Callable[[], Any]) -> Any:
  """Calls `function` on the leader, and broadcasts its JSON result or its error."""
  if jax.process_count() == 1:
    return function()
  reply: dict[str, Any] = {}
  if is_leader():
    try:
      reply["result"] = function()
    except (UsageError, TrainingError, OSError) as error:
      reply = {"error": str(error), "usage": isinstance(error, UsageError)}
  text = json.dumps(reply).encode()
  # Padding to a power of two limits recompilation.
  size = max(1024, 1 << all_reduce_max(len(text)).bit_length())
  broadcast = multihost_utils.broadcast_one_to_all(
    np.frombuffer(text.ljust(size), np.uint8)
  )
  reply = json.loads(broadcast.astype(np.uint8).tobytes())
  if "error" in reply:
    raise (UsageError if reply["usage"] else TrainingError)(reply["error"])
  return reply["result"]


class StopSignal:
  """A context manager that defers SIGTERM and SIGINT until `check` is called."""

  def __init__(self) -> None:
    self._signal_number = 0
    self._previous_handlers: dict[int, Any] = {}

  def __enter__(self) -> Self:
    if threading.current_thread() is threading.main_thread():  # As `signal` requires.
      for number in (signal.SIGINT, signal.SIGTERM):
        self._previous_handlers[number] = signal.signal(number, self._handle_signal)
    return self

  def __exit__(self, *_: object) -> None:
    for number, handler in self._previous_handlers.items():
      signal.signal(number, signal.SIG_DFL if handler is None else handler)

  def _handle_signal(self, number: int, _: object) -> None:
    self._signal_number = number

  def check(self) -> None:
    """Raises `Interrupted` in every process if any has received a signal."""
    if number := all_reduce_max(self._signal_number):
      raise Interrupted(number)

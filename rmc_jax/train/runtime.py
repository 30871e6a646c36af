"""Process-wide configuration. The commands apply it, and the library never does."""

import contextlib
import functools
import logging
import os
import sys
import traceback
import warnings
from typing import Any

import jax
import platformdirs

from rmc_jax.errors import UsageError
from rmc_jax.validation import check_number, check_size

# JAX's `cluster_detection_method` for each value of --distributed.
CLUSTERS = {"manual": "deactivate", "slurm": "slurm", "auto": None}


def enable_compilation_cache() -> None:
  """Enables JAX's compilation cache in the user's cache directory, unless it is set."""
  if jax.config.jax_compilation_cache_dir is None:
    directory = platformdirs.user_cache_path("rmc_jax") / "jax"
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def suppress_orbax_tracebacks() -> None:
  """Hides Orbax's own output for failures that the trainer reports in one line.

  Orbax logs each error that it raises. After a failed read it also abandons the other
  reads, each of which would print a traceback at some later time.
  """
  previous_hook = sys.unraisablehook

  def hook(event: Any) -> None:
    files = [frame.filename for frame in traceback.extract_tb(event.exc_traceback)]
    is_loop_closed = str(event.exc_value) == "Event loop is closed"
    if not is_loop_closed and not any("orbax" in file for file in files):
      previous_hook(event)

  sys.unraisablehook = hook
  logging.getLogger("absl").setLevel(logging.CRITICAL)
  logging.getLogger("asyncio").addFilter(lambda log: "orbax" not in log.getMessage())
  warnings.filterwarnings("ignore", "coroutine '.*_background_load' was never awaited")


def use_cpu_cores(batch_size: int, tile: int | None) -> None:
  """Creates up to one CPU device per core, in a count that divides `batch_size`.

  XLA parallelizes the small operations of a recurrent step poorly over threads, so data
  parallelism is faster. But each device holds a replica of the model, so each must get
  at least half of `tile` examples. A device count that is already set is not changed.
  """
  is_forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
  if is_forced or jax.config.jax_num_cpu_devices > 0:
    return
  affinity = getattr(os, "sched_getaffinity", None)  # Linux only.
  cores = len(affinity(0)) if affinity else os.cpu_count() or 1
  max_count = max(1, min(cores, 2 * batch_size // (tile or 16)))
  count = max(n for n in range(1, max_count + 1) if batch_size % n == 0)
  with contextlib.suppress(RuntimeError):  # Building the task initialized the backend.
    jax.config.update("jax_num_cpu_devices", count)


def join_cluster(
  cluster: str,
  coordinator: str | None,
  num_processes: int | None,
  process_id: int | None,
  local_device_ids: list[int] | None,
) -> None:
  """Starts `jax.distributed`. Only "auto" may query a cloud's metadata server.

  Args:
    cluster: one of `CLUSTERS`, which detects the arguments that are None.
    coordinator: process 0's HOST:PORT.
    num_processes: the number of processes.
    process_id: this process's index, from 0.
    local_device_ids: the accelerators of this host that this process uses.
  """
  if cluster == "manual":
    if coordinator is None or num_processes is None or process_id is None:
      raise UsageError(
        "--distributed=manual needs --coordinator, --num_processes and --process_id"
      )
    check_size("--num_processes", num_processes)
    check_number("--process_id", process_id, 0, num_processes)
  if cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
    raise UsageError("--distributed=slurm needs a process that srun started")
  # JAX would listen on every interface, and install its own SIGTERM handler.
  is_loopback = (coordinator or "").startswith(("127.", "localhost:", "[::1]:"))
  jax.config.update("jax_enable_preemption_service", False)
  jax.distributed.initialize(
    coordinator,
    num_processes,
    process_id,
    local_device_ids,
    CLUSTERS[cluster],
    coordinator_bind_address=coordinator if is_loopback else None,
    # How long a process that fails alone waits at the shutdown barrier.
    shutdown_timeout_seconds=30,
  )

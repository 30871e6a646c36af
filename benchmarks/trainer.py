"""Benchmarks the trainer's compilation, its overhead, and the largest model."""

import concurrent.futures
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from ml_collections import ConfigDict

from benchmarks.ours import make_update_case
from benchmarks.worker import get_peak_mib, measure_min_seconds, time_call
from experiments.configs import lm_wikitext103, nth_farthest
from rmc_jax.formatting import format_markdown_table
from rmc_jax.tasks import NthFarthest, WikiText
from rmc_jax.train import Task, loop, runtime
from rmc_jax.train.update import Updater


def _make_laptop_task(name: str, until_checkpoint: bool) -> tuple[Task, ConfigDict]:
  """Returns the preset, shortened to two dispatches after step 0 or a checkpoint."""
  if name == NthFarthest.name:
    config = nth_farthest.get_config()
  else:
    config = lm_wikitext103.get_config()
    config.data.random_words = 33_278  # As in WikiText-2.
    config.model.softmax_words = 0  # The full softmax.
  config.num_steps = (
    until_checkpoint * config.checkpoint_every + 2 * config.steps_per_dispatch
  )
  return (NthFarthest if name == NthFarthest.name else WikiText)(config), config


def _time_run(name: str, until_checkpoint: bool) -> tuple[float, float]:
  """Returns the compile time, and the overhead as a fraction of the update time."""
  task, config = _make_laptop_task(name, until_checkpoint)
  runtime.use_cpu_cores(config.batch_size, task.cpu_tile())
  calls = []

  class TimedUpdater(Updater):
    def __init__(self, *arguments: Any) -> None:
      super().__init__(*arguments)
      dispatch = self.dispatch

      def time_dispatch(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = jax.block_until_ready(dispatch(*arguments))
        calls.append((start, time.perf_counter()))
        return result

      self.dispatch = time_dispatch  # type: ignore[assignment]

  start_time = time.perf_counter()
  with (
    tempfile.TemporaryDirectory() as workdir,
    mock.patch.object(loop, "Updater", TimedUpdater),
  ):
    loop.run(task, config, workdir)
  dispatch_seconds = sum(end - start for start, end in calls[1:])
  host_seconds = calls[-1][1] - calls[0][1] - dispatch_seconds
  update = dispatch_seconds / (config.num_steps - config.steps_per_dispatch)

  # Data that is made on the device is part of a dispatch, so it is timed by itself.
  params, stream = jax.jit(task.init, static_argnums=1)(
    jax.random.key(0), config.batch_size
  )
  keys = jax.random.split(jax.random.key(0), config.batch_size)
  fed, next_batch = task.feed(0, range(len(keys)), len(keys)), jax.jit(task.next_batch)
  data = measure_min_seconds(
    lambda: jax.block_until_ready(next_batch(params, stream, keys, fed)), 2
  )
  compiling = calls[0][1] - start_time - config.steps_per_dispatch * update
  return compiling, host_seconds / dispatch_seconds + data / update


def _time_paper_update() -> tuple[float, float]:
  """The peak GiB and the seconds of the paper's language model's first update."""
  config = lm_wikitext103.get_config("paper")
  config.batch_size, config.data.random_words = 64, 267_735
  seconds = time_call(make_update_case(WikiText(config), config))
  return get_peak_mib() / 1024, seconds


def _call_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
  context = multiprocessing.get_context("spawn")
  with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
    return pool.submit(function, *arguments).result()


def main() -> None:
  rows = [
    ["`laptop` preset", "Compiling, cold", "Cached", "Data, logs and checkpoints"]
  ]
  with tempfile.TemporaryDirectory() as cache:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    for name in (NthFarthest.name, WikiText.name):
      cold, _ = _call_in_subprocess(_time_run, name, False)
      cached, overhead = _call_in_subprocess(_time_run, name, True)
      rows.append([name, f"{cold:.1f} s", f"{cached:.1f} s", f"+{overhead:.1%}"])
    print(format_markdown_table(rows))
    peak, seconds = _call_in_subprocess(_time_paper_update)
  print(f"\nOne update of the `paper` language model: {peak:.1f} GiB, {seconds:.0f} s.")


if __name__ == "__main__":
  main()

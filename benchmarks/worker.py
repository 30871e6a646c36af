"""Timing utilities of the worker processes. Runs on Python 3.7, for TensorFlow 1."""

from __future__ import annotations

import argparse
import json
import resource
import sys
import time
from typing import Any, Callable

Case = Callable[[], Any]


def make_worker_parser(description: str | None) -> argparse.ArgumentParser:
  parser = argparse.ArgumentParser(description=description)
  for name in ("slots", "heads", "head_size", "key_size", "mlp_layers"):
    parser.add_argument(name, type=int)
  parser.add_argument("gate_style", choices=["unit", "memory"])
  for name in ("batch", "steps", "input_size"):
    parser.add_argument(name, type=int)
  parser.add_argument("--data", help="an .npz file of the parameters and the inputs")
  parser.add_argument("--core", default="paper")
  parser.add_argument("--device", default="cpu")
  parser.add_argument("--compute_dtype")
  parser.add_argument("--cache_size", type=int, default=64, help="the Transformer's")
  return parser


def get_peak_mib(who: int = resource.RUSAGE_SELF) -> float:
  """Returns the peak resident set size in MiB."""
  return resource.getrusage(who).ru_maxrss / 2 ** (
    20 if sys.platform == "darwin" else 10
  )


def time_call(function: Callable[[], object]) -> float:
  start = time.perf_counter()
  function()
  return time.perf_counter() - start


def measure_min_seconds(
  function: Callable[[], object], min_total_seconds: float = 0.4
) -> float:
  """Returns the minimum duration of calls repeated for `min_total_seconds`."""
  times = [time_call(function)]
  while sum(times) < min_total_seconds:
    times.append(time_call(function))
  return min(times)


def serve_cases(
  cases: dict[str, Case],
  compute_loss: Callable[[], float] | None = None,
  measure_peak_mib: Callable[[], float] = get_peak_mib,
  passes_per_call: int = 1,
) -> None:
  """Answers each line of standard input with a line of JSON.

  "prepare CASE" makes a case's first call, "time CASE" times it, and "loss" asks for
  `compute_loss()`. One call of a case makes `passes_per_call` passes.
  """
  for command, *names in map(str.split, sys.stdin):
    reply: dict[str, float | None]
    if command == "prepare":
      reply = {"first": time_call(cases[names[0]])}
    elif command == "time":
      seconds = measure_min_seconds(cases[names[0]]) / passes_per_call
      reply = {"seconds": seconds, "peak": measure_peak_mib()}
    else:
      reply = {"loss": compute_loss() if compute_loss else None}
    print(json.dumps(reply), flush=True)

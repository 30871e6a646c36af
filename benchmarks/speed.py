"""Times this package and its peers on the same parameters, in interleaved trials."""

import argparse
import concurrent.futures
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.ours import CORES, RMC_CORES, make_cell, make_data
from benchmarks.shapes import MATMUL_SIDE, SHAPES, Shape
from benchmarks.table import (
  CASES,
  HEADINGS,
  SONNET,
  TORCH_FLAGS,
  Timings,
  Trial,
  render_table,
)

ROOT = Path(__file__).parents[1]
_ENVIRONMENT = {
  "JAX_ENABLE_COMPILATION_CACHE": "0",
  "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The workers share a GPU.
}
# The relative tolerance of a peer's loss. A GPU's float32 matmuls round to 10 bits.
_TOLERANCES = {("cpu", None): 1e-4, ("cuda", None): 5e-3}
_BFLOAT16_TOLERANCE = 3e-2


class Worker:
  """A process that holds one implementation, compiled, and is idle between trials."""

  def __init__(self, command: list[str], stack: contextlib.ExitStack) -> None:
    self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
    self._command, self._stack = command, stack
    self._process: Any = None

  def request(self, line: str) -> dict[str, Any]:
    """Sends a line of `worker.serve_cases`. The first starts the process."""
    self._process = self._process or self._stack.enter_context(
      subprocess.Popen(
        self._command,
        cwd=ROOT,
        env=os.environ | _ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=self._errors,
        text=True,
      )
    )
    time.sleep(0.05)  # Lets the last process's threads stop spinning.
    print(line, file=self._process.stdin, flush=True)
    for reply in self._process.stdout:
      if reply.startswith("{"):
        return json.loads(reply)
    self._errors.seek(0)
    raise SystemExit(f"{self._command} failed:\n{self._errors.read()[-2000:]}")


def make_commands(arguments: argparse.Namespace) -> dict[str, list[str]]:
  """Returns the command of each process. A peer that is not installed has none."""
  commands = {}
  if arguments.torch.exists():
    torch = [str(arguments.torch.absolute()), "-m", "benchmarks.peers.time_torch"]
    for name, flags in TORCH_FLAGS[arguments.device].items():
      if not (arguments.compute_dtype and "--per_core" in flags):
        commands[name] = [*torch, *flags]
  setting = arguments.device, arguments.core, arguments.compute_dtype
  if arguments.sonnet.exists() and setting == ("cpu", "paper", None):
    sonnet = str(arguments.sonnet.absolute())
    commands[SONNET] = [sonnet, "-m", "benchmarks.peers.time_sonnet"]
  ours = [sys.executable, "-m", "benchmarks.ours"]
  commands |= {"trainer": [*ours, "--trainer"], "library": ours}
  shared = [
    f"--{name}={value}"
    for name in ("device", "core", "compute_dtype")
    if (value := getattr(arguments, name))
  ]
  return {name: command + shared for name, command in commands.items()}


def _list_trials(commands: dict[str, list[str]], core: str) -> list[Trial]:
  skipped = {"lstm", "matmul"} if core != "paper" else set()
  skipped |= {"layer", "nnx"} if core not in RMC_CORES else set()
  trials = []
  for kind in HEADINGS:
    trials += [
      (name, kind)
      for name, command in commands.items()
      if "benchmarks.ours" not in command
      and (kind == "backward" or "--per_core" not in command)
    ]
    trials += [
      (case.process, name)
      for name, case in CASES.items()
      if case.kind == kind and name not in skipped
    ]
  return trials


def check_losses(losses: dict[str, float | None], tolerance: float) -> None:
  """Exits unless each process that reports a loss agrees with the library's."""
  expected: Any = losses["library"]
  for name, loss in losses.items():
    if loss is not None and not math.isclose(loss, expected, rel_tol=tolerance):
      raise SystemExit(f"the loss of {name} is {loss}, but ours is {expected}")


def measure_shapes(
  shapes: dict[str, Shape], arguments: argparse.Namespace
) -> dict[str, Timings]:
  """Compiles all cases in `arguments.jobs` processes at once, and times each alone."""
  commands = make_commands(arguments)
  trials = _list_trials(commands, arguments.core)
  results: dict[str, Timings] = {
    name: {trial: {} for trial in trials} for name in shapes
  }
  workers: dict[tuple[str, str], Worker] = {}

  def prepare_worker(key: tuple[str, str]) -> None:
    for index, case in enumerate(case for name, case in trials if name == key[1]):
      timing = results[key[0]][key[1], case]
      timing["first"] = workers[key].request(f"prepare {case}")["first"]
      if index == 0:  # Before the other cases add to it.
        timing["peak"] = workers[key].request(f"time {case}")["peak"]

  with contextlib.ExitStack() as stack:
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    for name, shape in shapes.items():
      path = f"{directory}/{name}.npz"
      data: Any = make_data(make_cell(shape, arguments.core), shape)
      np.savez(path, **data)
      for process, command in commands.items():
        command = [*command, *map(str, shape), f"--data={path}"]
        workers[name, process] = Worker(command, stack)
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
      list(pool.map(prepare_worker, workers))
    for name, shape in shapes.items():
      check_losses(
        {
          process: workers[name, process].request("loss")["loss"]
          for process in commands
        },
        _TOLERANCES.get(
          (arguments.device, arguments.compute_dtype), _BFLOAT16_TOLERANCE
        ),
      )
      budget = 2e11 if arguments.device == "cpu" else 1e14
      rounds = max(1, min(arguments.rounds, int(budget / shape.flops)))
      for process, case in trials * rounds:
        seconds = workers[name, process].request(f"time {case}")["seconds"]
        if case == "matmul":  # The backward pass has two products for each forward one.
          seconds *= 3 * shape.flops / (2 * MATMUL_SIDE**3)
        timing = results[name][process, case]
        timing["seconds"] = min(seconds, timing.get("seconds", math.inf))
  return results


def make_parser() -> argparse.ArgumentParser:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
  parser.add_argument("--core", choices=CORES, default="paper")
  parser.add_argument("--rounds", type=int, default=3, help="fewer for large shapes")
  parser.add_argument("--compute_dtype", choices=["bfloat16"])
  parser.add_argument("--device", choices=TORCH_FLAGS, default="cpu")
  parser.add_argument(
    "--jobs",
    type=int,
    default=1,
    help="processes that compile at once; more than one inflates the first call's time",
  )
  for peer in ("torch", "sonnet"):
    default = ROOT / "benchmarks" / f".venv-{peer}" / "bin" / "python"
    parser.add_argument(f"--{peer}", type=Path, default=default, help="its Python")
  return parser


def main() -> None:
  arguments = make_parser().parse_args()
  os.environ["JAX_PLATFORMS"] = arguments.device
  if not arguments.torch.exists():
    print(f"no PyTorch at {arguments.torch}, so no speedups", file=sys.stderr)
  results: dict[str, Timings] = {}
  for start in range(0, len(arguments.shapes), arguments.jobs):
    names = arguments.shapes[start : start + arguments.jobs]
    print("timing", *names, file=sys.stderr)
    results |= measure_shapes({name: SHAPES[name] for name in names}, arguments)
  print(render_table(results))


if __name__ == "__main__":
  main()

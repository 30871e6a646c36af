"""`rmc sweep`."""

import argparse
import sys
from collections.abc import Sequence

from rmc_jax.errors import TrainingError, UsageError
from rmc_jax.sweep.grid import make_grid, parse_seeds
from rmc_jax.sweep.groups import find_data_conflict
from rmc_jax.sweep.runner import Sweep
from rmc_jax.sweep.subprocesses import Subprocesses


def sweep(arguments: argparse.Namespace) -> None:
  r"""Run an experiment over a grid of config values and seeds, and compare the runs.

    rmc sweep nth_farthest --config=quick --workdir=runs/rates --seeds=0-2 \
      --vary model.core rmc lstm --vary optimizer.learning_rate 1e-3 3e-3

  --config, --config.KEY=VALUE and --init_from go to every run. Finished runs are
  skipped, others resume, and a failure stops no other run. sweep.md and sweep.html
  compare them.
  """
  _, points = make_grid(arguments.vary, parse_seeds(arguments.seeds), arguments.flags)
  runs = Sweep(arguments.experiment, arguments.flags, points, arguments.workdir)
  selected = list(enumerate(points))
  if (index := arguments.index) is not None:
    if not 0 <= index < len(points):
      raise UsageError(f"--index must be from 0 to {len(points) - 1}, got {index}")
    selected = [selected[index]]
  if arguments.list:
    for index, point in selected:
      print(index, point.name, *["(finished)"] * runs.is_finished(point))
    return
  pending = [(index, point) for index, point in selected if not runs.is_finished(point)]
  # Runs that finished with other flags go first: the trainer compares their stored
  # configs with the new flags, and a mismatch stops the sweep before any training.
  pending.sort(key=lambda run: not runs.has_result(run[1].name))
  if pending:
    runs.check_flags(pending[0][1])
    if not (runs.path / "sweep.md").exists():
      # The summary marks a sweep's directory for runs whose data.path contains it.
      runs.write_summary(arguments.figure)
  failure_count = 0
  for index, point in pending:
    log_path = runs.get_log_path(point)
    print(f"run {index} of 0-{len(points) - 1}: {log_path}", file=sys.stderr)
    with Subprocesses() as subprocesses:
      error = runs.run_point(point, subprocesses)
    if error:
      failure_count += 1
      print(f"run {index} failed: {error}", file=sys.stderr)
    runs.write_summary(arguments.figure)
  print(f"{runs.write_summary(arguments.figure)}\nplots: {runs.path / 'sweep.html'}")
  if failure_count:
    raise TrainingError(f"{failure_count} of {len(selected)} run(s) failed")
  if conflict := find_data_conflict(runs.read_outcomes()):
    raise UsageError(
      f"the data changed between the runs {conflict[0].name} and {conflict[1].name}, "
      f"so they are not comparable. Move the outdated runs out of {runs.path} and "
      "repeat the command, or choose another workdir"
    )


def add_experiment_argument(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "experiment", help="such as nth_farthest, any dotted module, or a .py file"
  )


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
  add_experiment_argument(parser)
  parser.add_argument("--workdir", required=True, help="holds a directory for each run")
  parser.add_argument(
    "--vary",
    nargs="+",
    action="append",
    default=[],
    metavar=("KEY", "VALUE"),
    help="one axis of the grid. Join keys that change together, and their values, with "
    "commas: --vary a,b 1,64 2,32. The key `config` varies the preset",
  )
  parser.add_argument("--seeds", default="0", help="such as 0-4 or 0,3 (default: 0)")
  parser.add_argument(
    "--index", type=int, help="execute only this run, such as $SLURM_ARRAY_TASK_ID"
  )
  parser.add_argument(
    "--list", action="store_true", help="only print the runs' indices"
  )
  parser.add_argument(
    "--figure", help="the entry of result.json to compare (default: the task's score)"
  )


def split_flags(argv: Sequence[str]) -> tuple[list[str], list[str]]:
  """Returns the arguments of `rmc`, and the flags that a command passes to its runs."""
  rmc_arguments: list[str] = []
  run_flags: list[str] = []
  remaining = list(argv)
  while remaining:
    argument = remaining.pop(0)
    if rmc_arguments[:1] in (["sweep"], ["compare"]) and argument.startswith(
      ("--config", "--noconfig.", "--init_from")
    ):
      run_flags.append(argument)
      if (
        "=" not in argument
        and remaining
        and not remaining[0].startswith("--")
        and rmc_arguments[1:]
      ):
        run_flags.append(remaining.pop(0))
    else:
      rmc_arguments.append(argument)
  return rmc_arguments, run_flags

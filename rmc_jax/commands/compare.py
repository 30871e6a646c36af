"""`rmc compare`."""

import argparse
import logging
import os

from rmc_jax.cells.registry import CELLS
from rmc_jax.commands.sweep import add_experiment_argument
from rmc_jax.errors import TrainingError, UsageError, find_closest_match
from rmc_jax.sweep import planning
from rmc_jax.sweep.comparison import Budget, Comparison
from rmc_jax.sweep.comparison_report import HTML_FILE
from rmc_jax.sweep.grid import parse_seeds
from rmc_jax.sweep.rate_search import make_default_rates
from rmc_jax.sweep.runner import Sweep
from rmc_jax.validation import check_size

logger = logging.getLogger(__name__)

_DEFAULT_CELLS = "rmc,lstm,gru,mingru,transformer"


def _parse_cells(text: str) -> list[str]:
  names = list(dict.fromkeys(name.strip() for name in text.split(",")))
  for name in names:
    if name not in CELLS:
      raise UsageError(
        f"--cells: unknown cell {name!r}; did you mean "
        f"{find_closest_match(name.lower(), CELLS)!r}? The cells are {', '.join(CELLS)}"
      )
  return names


def _parse_rates(text: str) -> list[float]:
  try:
    rates = sorted(set(map(float, text.split(","))))
  except ValueError:
    rates = []
  if not rates or not all(0 < rate < float("inf") for rate in rates):
    raise UsageError(
      f"--learning_rates must be positive numbers like 1e-3,3e-3, got {text!r}"
    )
  return rates


def compare(arguments: argparse.Namespace) -> None:
  r"""Compare the RMC with other cells of its size, each at its best learning rate.

    rmc compare sequences --config.data.path=readings.csv \
      --config.data.sequence_column=id --config.data.target_column=label

  Each cell gets the width at which the model has as many parameters as with the RMC.
  Its learning rate is selected on validation with the first seed, and is then trained
  with the other seeds. --config and --config.KEY=VALUE go to every run. The same
  command resumes. The results are in comparison.md, .html and .json.
  """
  cells, seeds = _parse_cells(arguments.cells), parse_seeds(arguments.seeds)
  rates = arguments.learning_rates and _parse_rates(arguments.learning_rates)
  check_size("--extra_rates", arguments.extra_rates, 0)
  check_size("--jobs", arguments.jobs)
  plan = planning.make_plan_in_subprocess(arguments.experiment, cells, arguments.flags)
  if not rates and not plan.learning_rate:
    raise UsageError("optimizer.learning_rate is 0; set it, or --learning_rates")
  for cell in plan.cells:
    flags = (f"--config.{key}={value}" for key, value in cell.values.items())
    logger.info("%s parameters with %s", f"{cell.parameter_count:,}", " ".join(flags))
  workdir = arguments.workdir or os.path.join("runs", f"compare-{plan.label}")
  sweep = Sweep(arguments.experiment, arguments.flags, (), workdir)
  rates = rates or make_default_rates(plan.learning_rate)
  comparison = Comparison(sweep, plan, Budget(rates, arguments.extra_rates, seeds))
  print(f"{comparison.run(arguments.jobs)}\n\npage: {sweep.path / HTML_FILE}")
  if names := [cell.plan.name for cell in comparison.cells if cell.has_failure()]:
    raise TrainingError(f"runs of {', '.join(names)} failed; see {sweep.path / 'logs'}")


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
  add_experiment_argument(parser)
  parser.add_argument(
    "--workdir",
    help="holds a directory for each run (default: runs/compare-NAME-PRESET, plus a "
    "digest of any overrides)",
  )
  parser.add_argument(
    "--cells",
    default=_DEFAULT_CELLS,
    help=f"any of {', '.join(CELLS)} (default: %(default)s)",
  )
  parser.add_argument(
    "--seeds", default="0-2", help="such as 0-4 or 0,3 (default: %(default)s)"
  )
  parser.add_argument(
    "--learning_rates",
    help="such as 1e-3,3e-3 (default: the config's, a third of it and three times it)",
  )
  parser.add_argument(
    "--extra_rates",
    type=int,
    default=2,
    help="the most rates to add for a cell whose best is the highest or lowest tried "
    "(default: %(default)s)",
  )
  parser.add_argument(
    "--jobs",
    type=int,
    default=1,
    help="the number of cells to train at once, for a small model on several CPU cores "
    "(default: %(default)s)",
  )

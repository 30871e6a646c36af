"""Finds the program of an experiment that the command line names."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from ml_collections import ConfigDict

from rmc_jax.config.sources import GetConfig
from rmc_jax.errors import UsageError, format_path_hint
from rmc_jax.train import cli
from rmc_jax.train.task import Task

MakeTask = Callable[[ConfigDict], Task]


class Experiment(NamedTuple):
  """The arguments that an experiment's program passes to `cli.main`."""

  name: str
  make_task: MakeTask
  get_config: GetConfig


class _MainCalled(BaseException):
  """Ends a program at `cli.main`. Its `except Exception` does not catch this."""


def get_program(experiment: str) -> list[str]:
  """Returns Python's arguments for a name, a dotted module or a .py file."""
  if experiment.endswith(".py"):
    return [experiment]
  return ["-m", experiment if "." in experiment else f"experiments.{experiment}"]


def import_experiment(experiment: str) -> Experiment:
  """Runs the program as `__main__` until it calls `cli.main`, which is not executed."""

  def capture_arguments(
    name: str, make_task: MakeTask, get_config: GetConfig, argv: object = None
  ) -> None:
    raise _MainCalled(Experiment(name, make_task, get_config))

  source = get_program(experiment)[-1]
  try:
    with mock.patch.object(cli, "main", capture_arguments):
      if source.endswith(".py"):
        if not (file := Path(source).absolute()).is_file():
          raise UsageError(f"{source} does not exist{format_path_hint(file)}")
        sys.path.insert(0, str(file.parent))
        runpy.run_path(source, run_name="__main__")
      else:
        runpy.run_module(source, run_name="__main__")
  except _MainCalled as call:
    return call.args[0]
  except ImportError as error:
    raise UsageError(f"cannot import the experiment {experiment}: {error}") from None
  raise UsageError(f"the experiment {experiment} does not call rmc_jax.train.cli.main")

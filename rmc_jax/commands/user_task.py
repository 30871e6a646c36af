"""`--task`: imports a user's own task, which only the command line may name."""

import importlib
import os
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.errors import UsageError, find_closest_match, format_path_hint
from rmc_jax.train.protocols import find_protocol
from rmc_jax.train.task import Task
from rmc_jax.trained import TaskFactory


def _import_globals(source: str) -> Mapping[str, Any]:
  """Returns the globals of a file or a module, with `python`'s import path for it."""
  if source.endswith(".py"):
    file = Path(source).expanduser().absolute()
    if not file.is_file():
      raise UsageError(f"--task: {source} does not exist{format_path_hint(file)}")
    sys.path.insert(0, str(file.parent))
    return runpy.run_path(str(file))
  sys.path.insert(0, os.getcwd())
  try:
    return vars(importlib.import_module(source))
  except ModuleNotFoundError as error:
    raise UsageError(f"--task: cannot import {source}: {error}") from None


def _build_task(factory: Any, config: ConfigDict, workdir: epath.Path) -> Any:
  if hasattr(factory, "from_run"):
    return factory.from_run(config, workdir)
  try:
    return factory(config)
  except TypeError as error:
    # A `Protocol` subclass hides its signature, so only a call shows its arity.
    try:
      return factory()
    except TypeError:
      raise error from None


def import_task_factory(reference: str) -> TaskFactory:
  """Returns a `make_task` for `rmc_jax.load`.

  Args:
    reference: FILE.py:NAME or MODULE:NAME. NAME is a task, or a class or function that
      returns one given the run's config or no argument.
  """
  source, _, name = reference.rpartition(":")
  is_module = all(part.isidentifier() for part in source.split("."))
  if not name.isidentifier() or not (is_module or source.endswith(".py")):
    raise UsageError(f"--task must be FILE.py:NAME or MODULE:NAME, got {reference!r}")
  names = _import_globals(source)
  if name not in names:
    match = find_closest_match(name, names)
    raise UsageError(f"--task: {source} has no {name!r}; did you mean {match!r}?")

  def make_task(config: ConfigDict, workdir: epath.Path) -> Task:
    task = names[name]
    if callable(task):
      task = _build_task(task, config, workdir)
    if find_protocol(task, Task) is None:
      raise UsageError(
        f"--task={reference} gives a {type(task).__name__}, which is not a Task"
      )
    return task

  return make_task

"""Matches a model's parameter count by resizing its cell, from shapes alone."""

import copy
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import jax
from ml_collections import ConfigDict

from rmc_jax.cells.registry import CELLS
from rmc_jax.errors import UsageError
from rmc_jax.sweep.experiment import MakeTask
from rmc_jax.train.task import Task
from rmc_jax.validation import check_choice

_FIRST_SIZES = 32, 64
_MAX_GROWTH = 16  # Of the size, from one trial to the next.


def override_config(config: ConfigDict, values: dict[str, Any]) -> ConfigDict:
  """Returns a copy of `config` with `values`, which are given by dotted key."""
  config = copy.deepcopy(config)
  config.update_from_flattened_dict(values)
  return config


def count_task_parameters(task: Task, batch_size: int) -> int:
  """Returns the parameter count of the whole model, without allocating it."""
  params, _ = jax.eval_shape(lambda: task.init(jax.random.key(0), batch_size))
  return sum(leaf.size for leaf in jax.tree.leaves(params))


def find_closest_size(count_parameters: Callable[[int], int], target: int) -> int:
  """Returns the size, of at least 1, whose count is closest to `target`.

  Each count may read a data set, so this is a secant search and not a bisection. It
  interpolates the square root of the count, which is nearly linear in a width.

  Args:
    count_parameters: an increasing function of the size.
    target: the count to match.

  Raises:
    UsageError: two sizes have the same count.
  """
  count_parameters = functools.cache(count_parameters)
  previous, size = _FIRST_SIZES
  below, above = 0, math.inf  # The sizes that bracket the target.
  while True:
    if count_parameters(size) < target:
      below = size
    else:
      above = size
    if above - below <= 1:
      sizes = max(below, 1), int(above)
      return min(sizes, key=lambda size: abs(count_parameters(size) - target))
    root, previous_root = (count_parameters(s) ** 0.5 for s in (size, previous))
    if root == previous_root:
      raise UsageError(
        f"the model has {count_parameters(size):,} parameters for every size of its "
        "cell; build the cell with make_core(config.model)"
      )
    estimate = size + (target**0.5 - root) * (size - previous) / (root - previous_root)
    maximum = min(above - 1, _MAX_GROWTH * size)
    previous, size = size, int(min(max(round(estimate), below + 1), maximum))


def check_cell_name(config: ConfigDict, cell: str) -> None:
  """Raises a UsageError unless `config` can select `cell` with `model.core`."""
  check_choice("the cell", cell, CELLS)
  for key in ("core", cell):
    if key not in config.get("model", ()):
      raise UsageError(
        f"the config has no model.{key}; start from config.model = core_config(), and "
        "build the cell with make_core(config.model)"
      )


def match_cell_size(
  make_task: MakeTask,
  config: ConfigDict,
  cell: str,
  fixed_keys: Collection[str] = (),
  parameter_count: int | None = None,
) -> dict[str, Any]:
  """Returns the config values that select `cell` with as many parameters as the RMC.

  The count is that of the whole model. Only the cell's width changes, so the match is
  the closest that an integer width allows. Nothing is allocated or trained.

  Args:
    make_task: builds the task from a config.
    config: has the keys of `core_config` in `model`. It is not modified.
    cell: a value of `model.core`.
    fixed_keys: dotted keys that must retain their values.
    parameter_count: the count to match; by default that with `model.core="rmc"`.

  Returns:
    Values by dotted key, for `config.update_from_flattened_dict`.

  Example:
    >>> from experiments.configs.line_farthest import get_config
    >>> from rmc_jax.tasks import LineFarthest
    >>> match_cell_size(LineFarthest, get_config(), "lstm")
    {'model.core': 'lstm', 'model.lstm.features': 66}
  """
  check_cell_name(config, cell)

  def get_values(size: int) -> dict[str, Any]:
    fields = CELLS[cell].resize_config_values(config.model[cell], size)
    values = {f"model.{cell}.{field}": value for field, value in fields.items()}
    return {"model.core": cell} | {
      key: value for key, value in values.items() if key not in fixed_keys
    }

  def count_parameters(values: dict[str, Any]) -> int:
    task = make_task(override_config(config, values))
    return count_task_parameters(task, config.batch_size)

  if len(values := get_values(1)) == 1:  # The RMC, or a cell whose size is fixed.
    return values
  target = parameter_count or count_parameters({"model.core": "rmc"})
  return get_values(
    find_closest_size(lambda s: count_parameters(get_values(s)), target)
  )

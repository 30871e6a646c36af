"""Sizes and times the models of a comparison before any training.

`make_plan_in_subprocess` keeps JAX's backend out of the calling process, which would
otherwise hold the accelerator that the training runs need.
"""

import argparse
import dataclasses
import json
import logging
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from rmc_jax.config.overrides import get_flag_keys
from rmc_jax.config.sources import DEFAULT_PRESET, resolve_config
from rmc_jax.config.validation import check_config
from rmc_jax.errors import TrainingError, UsageError
from rmc_jax.sweep import sizing
from rmc_jax.sweep.experiment import import_experiment
from rmc_jax.sweep.latency import measure_step
from rmc_jax.sweep.subprocesses import Subprocesses
from rmc_jax.train import runtime
from rmc_jax.train.cli import exit_on_error
from rmc_jax.train.progress import log_to_console
from rmc_jax.typing import JsonDict

_RESERVED_KEYS = {
  "seed": "list the seeds with --seeds",
  "model.core": "list the cells with --cells",
}


@dataclasses.dataclass(frozen=True)
class CellPlan:
  """One model of a comparison.

  Attributes:
    name: its `model.core`.
    values: the config values that select and size the cell, by dotted key.
    parameter_count: that of the whole model.
    state_bytes: of one example, or None if the task has no `predict_step`.
    step_seconds: the latency of `predict_step` at batch 1, or None.
  """

  name: str
  values: dict[str, Any]
  parameter_count: int
  state_bytes: int | None = None
  step_seconds: float | None = None


@dataclasses.dataclass(frozen=True)
class Plan:
  """All that a comparison needs to know about its experiment.

  Attributes:
    label: the experiment's name and preset, and a digest of any overrides.
    score: the task's `score`.
    higher_is_better: the task's `higher_is_better`.
    learning_rate: the config's.
    data: the task's `describe_data`.
    device: the kind of device on which the steps were timed.
    rmc_parameter_count: the count to which the cells were matched.
    cells: the models.
  """

  label: str
  score: str
  higher_is_better: bool
  learning_rate: float
  data: JsonDict
  device: str
  rmc_parameter_count: int
  cells: Sequence[CellPlan]


def make_plan(experiment: str, cells: Sequence[str], flags: Sequence[str]) -> Plan:
  """Returns the plan for `cells`, given the `--config` flags of every run."""
  name, make_task, get_config = import_experiment(experiment)
  parser = argparse.ArgumentParser("rmc compare", allow_abbrev=False)
  parser.add_argument("--config", default=DEFAULT_PRESET)
  parser.add_argument("--init_from")
  arguments, overrides = parser.parse_known_args(flags)
  config, label = resolve_config(arguments.config, overrides, get_config)
  check_config(config)
  fixed_keys = get_flag_keys(overrides)
  for key in sorted(fixed_keys & _RESERVED_KEYS.keys()):
    raise UsageError(
      f"--config.{key} cannot be set for all runs; {_RESERVED_KEYS[key]}"
    )
  if arguments.init_from or config.init_from:
    raise UsageError("init_from must be empty, since its weights fit only one cell")
  for cell in ("rmc", *cells):
    sizing.check_cell_name(config, cell)
  with log_to_console():
    rmc_task = make_task(sizing.override_config(config, {"model.core": "rmc"}))
  target = sizing.count_task_parameters(rmc_task, config.batch_size)

  def plan_cell(cell: str) -> CellPlan:
    values = sizing.match_cell_size(make_task, config, cell, fixed_keys, target)
    task = make_task(sizing.override_config(config, values))
    count = sizing.count_task_parameters(task, config.batch_size)
    return CellPlan(cell, values, count, *measure_step(task, config.batch_size) or ())

  logging.disable(logging.WARNING)  # Every task would repeat those about the data.
  try:
    cell_plans = list(map(plan_cell, cells))
  finally:
    logging.disable(logging.NOTSET)
  return Plan(
    label=f"{name}-{label}",
    score=rmc_task.score,
    higher_is_better=rmc_task.higher_is_better,
    learning_rate=config.optimizer.learning_rate,
    data=dict(rmc_task.describe_data()),
    device=jax.devices()[0].device_kind,
    rmc_parameter_count=target,
    cells=cell_plans,
  )


def make_plan_in_subprocess(
  experiment: str, cells: Sequence[str], flags: Sequence[str]
) -> Plan:
  """Returns `make_plan`, or exits with the subprocess's code after its error."""
  with tempfile.TemporaryDirectory() as directory, Subprocesses() as subprocesses:
    file = Path(directory) / "plan.json"
    request = json.dumps([experiment, cells, flags])
    code = subprocesses.run_python(["-m", __name__, request, str(file)])
    if code < 0:
      raise TrainingError(f"sizing the cells was killed by signal {-code}")
    if code:
      raise SystemExit(code)
    fields = json.loads(file.read_bytes())
  return Plan(**fields | {"cells": [CellPlan(**cell) for cell in fields["cells"]]})


def _write_plan(request: str, output_path: str) -> None:
  runtime.enable_compilation_cache()
  with exit_on_error():
    plan = make_plan(*json.loads(request))
    Path(output_path).write_text(json.dumps(dataclasses.asdict(plan)))


if __name__ == "__main__":
  _write_plan(*sys.argv[1:])

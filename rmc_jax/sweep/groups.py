"""Groups a sweep's runs by stored config and data, so that means are over seeds."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rmc_jax.config.keys import is_under, select_used_values
from rmc_jax.formatting import format_value
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.metrics import is_validation
from rmc_jax.sweep.grid import Point
from rmc_jax.typing import JsonDict

_DATA_DIGEST = "data digest"
# Config keys, and sections, that do not affect a run's result.
_OPERATIONAL_KEYS = (
  "log_every",
  "checkpoint_every",
  "keep_checkpoints",
  "steps_per_dispatch",
  "profile_step",
  "sharding",
  "data.cache_dir",
)
# The data digest supersedes these, if the task has one.
_DATA_SOURCE_KEYS = ("data.path", "data.download", "data.encoding")


@dataclasses.dataclass(frozen=True)
class Outcome:
  """One run of a sweep.

  Attributes:
    point: its grid point.
    status: the table entry if there is no result.
    result: the content of result.json, or None.
    validations: the logged steps that have validation metrics.
    record: the content of config.json, or None.
    shared_arguments: the part of its command that is not specific to `point`.
  """

  point: Point
  status: str = "not run"
  result: JsonDict | None = None
  validations: Sequence[JsonDict] = ()
  record: JsonDict | None = None
  shared_arguments: tuple[str, ...] = ()

  def get_best_validation(self, metric: str) -> float | None:
    """Returns the validation metric of the checkpoint that was tested."""
    best_step = self.result and self.result["best_step"]
    rows = (row for row in self.validations if row["step"] == best_step)
    return next((row.get(f"valid/{metric}") for row in rows), None)


def read_outcome(rundir: RunDir, point: Point, arguments: Sequence[str]) -> Outcome:
  """Reads a finished run, which was started with the Python arguments `arguments`."""
  return Outcome(
    point,
    result=rundir.read_result(),
    validations=list(filter(is_validation, rundir.read_metrics())),
    record=rundir.read_record() if rundir.has_run() else None,
    shared_arguments=tuple(arguments[: -len(point.flags)]),
  )


def _get_identity(outcome: Outcome) -> dict[str, Any]:
  """Returns all that the result depends on except the seed, by dotted key."""
  if not (record := outcome.record) or not outcome.result:
    return {}
  ignored = ("seed", *_OPERATIONAL_KEYS, *(_DATA_SOURCE_KEYS if record["data"] else ()))
  identity = {
    key: value
    for key, value in select_used_values(record["config"]).items()
    if not is_under(key, ignored)
  }
  # During an extension, config.json has a higher num_steps than the result.
  num_steps = outcome.result.get("num_steps", outcome.result["step"])
  identity |= {"experiment": record["task"], "num_steps": num_steps}
  if record["data"]:
    text = json.dumps(record["data"], sort_keys=True)
    identity[_DATA_DIGEST] = hashlib.sha256(text.encode()).hexdigest()[:8]
  return identity


def _find_differing_keys(identities: Iterable[dict[str, Any]]) -> set[str]:
  first: dict[str, str] = {}
  return {
    key
    for identity in identities
    for key, value in identity.items()
    if first.setdefault(key, repr(value)) != repr(value)
  }


def group_outcomes(
  outcomes: Sequence[Outcome],
) -> tuple[list[str], list[tuple[list[str], list[Outcome]]]]:
  """Returns the table's key columns, and each row's values for them and its runs.

  The columns are the grid's keys, and then whatever else differs between the runs.
  """
  grid_keys = list(dict.fromkeys(key for o in outcomes for key in o.point.keys))
  cells: dict[tuple, list[tuple[Outcome, dict[str, Any]]]] = {}
  for outcome in outcomes:
    cell = cells.setdefault((outcome.point.keys, outcome.point.values), [])
    cell.append((outcome, _get_identity(outcome)))

  differing = _find_differing_keys(i for cell in cells.values() for _, i in cell)
  commands = {outcome.shared_arguments for outcome in outcomes if outcome.result}
  if len(commands) == 1 and any("." not in key for key in grid_keys):
    # A preset may derive other keys from a top-level key. Those need no columns.
    differing &= {_DATA_DIGEST}.union(
      *(_find_differing_keys(i for _, i in cell) for cell in cells.values())
    )
  columns = grid_keys + sorted(differing.difference(grid_keys))

  rows: list[tuple[list[str], list[Outcome]]] = []
  for (keys, values), cell in cells.items():
    groups: dict[tuple[str, ...], list[Outcome]] = {}
    for outcome, identity in sorted(cell, key=lambda run: not run[0].result):
      labels = identity | dict(zip(keys, values, strict=True))
      # Labels are rounded, so the exact values are part of the group's key.
      group = tuple(format_value(labels.get(key, "")) for key in columns) + tuple(
        repr(identity.get(key)) for key in columns
      )
      if groups and not outcome.result:
        group = next(reversed(groups))
      groups.setdefault(group, []).append(outcome)
    rows += [(list(group[: len(columns)]), runs) for group, runs in groups.items()]
  return columns, rows


def find_data_conflict(outcomes: Sequence[Outcome]) -> tuple[Point, Point] | None:
  """Returns two runs that should have read the same data but did not, if any exist."""
  first_runs: dict[str, tuple[Point, JsonDict]] = {}
  for outcome in outcomes:
    if record := outcome.record:
      point, source = outcome.point, record["config"].get("data")
      if not (isinstance(source, dict) and source.get("path")):
        source = [point.keys, point.values]
      key = json.dumps([record["task"], source], sort_keys=True)
      first_point, data = first_runs.setdefault(key, (point, record["data"]))
      if data != record["data"]:
        return first_point, point
  return None

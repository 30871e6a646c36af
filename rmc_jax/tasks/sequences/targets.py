"""Infers the kind of a table's targets, and rejects ambiguous ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ml_collections import ConfigDict

from rmc_jax.data.sequences.columns import (
  MISSING_MARKERS,
  is_numeric,
  parse_labels,
  parse_numbers,
)
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.errors import UsageError

# Integer targets with a distinct count between these are ambiguous.
_MAX_INFERRED_CLASSES = 20
_MIN_INFERRED_QUANTITIES = 100
# If fewer sequences have a varying target, that could be an error in the data.
_MIN_VARYING_FRACTION = 0.1
PROBLEM_ADVICE = ". For classes, set --config.data.problem=classification"


def _check_class_names(table: SequenceTable) -> None:
  """Rejects names that could be a missing value or a misspelling of another class."""
  column = table.get_column(table.target_column)
  spellings: dict[str, str] = {}
  for label in pc.unique(column).drop_null().to_pylist():
    previous = spellings.setdefault(label.casefold(), label)
    if previous != label or label.casefold() in MISSING_MARKERS:
      meaning = "a missing value" if previous == label else f"the class {previous!r}"
      raise table.create_error(
        pc.index(column, label).as_py(),
        table.target_column,
        f"{label!r} could be {meaning} or a class of its own. Correct or empty the "
        "cell, or keep the class with --config.data.problem=classification",
      )


def infer_problem(table: SequenceTable, data: ConfigDict) -> str:
  """Returns "classification" or "regression"."""
  if (problem := table.problem if data.problem == "auto" else data.problem) != "auto":
    return problem
  name = table.target_column
  if not is_numeric(column := table.get_column(name)):
    if column.type == pa.string():
      _check_class_names(table)
    return "classification"
  values = parse_numbers(table, name, PROBLEM_ADVICE)
  distinct = np.unique(values[~np.isnan(values)])
  if (distinct % 1).any() or len(distinct) >= _MIN_INFERRED_QUANTITIES:
    return "regression"
  if len(distinct) <= _MAX_INFERRED_CLASSES:
    return "classification"
  raise UsageError(
    f"{table.source}, column {name!r}: its {len(distinct)} distinct integers could be "
    "classes or quantities. Set --config.data.problem=classification or =regression"
  )


def reduce_targets(
  table: SequenceTable, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
  """Returns each sequence's first target or NaN, and the rows that differ from it."""
  is_present = ~np.isnan(targets)
  rows = np.where(is_present, np.arange(len(targets)), len(targets))
  first = np.append(targets, np.nan)[np.minimum.reduceat(rows, table.offsets[:-1])]
  return first, np.flatnonzero(is_present & (targets != first.repeat(table.lengths)))


def create_conflict_error(table: SequenceTable, row: int) -> UsageError:
  value = str(table.get_column(table.target_column)[row])
  return table.create_error(
    row,
    table.target_column,
    f"{value!r} differs from the earlier target of its sequence. Correct the cell, or "
    "set --config.data.target_level=step for a target at each step",
  )


def read_target_values(table: SequenceTable, problem: str) -> np.ndarray:
  """Returns a number or NaN for each row. Equal classes have equal numbers."""
  if problem == "regression":
    return parse_numbers(table, table.target_column, PROBLEM_ADVICE)
  labels = parse_labels(table, table.target_column).combine_chunks()
  return labels.dictionary_encode().indices.to_numpy(False).astype(float)


def infer_target_level(
  table: SequenceTable, data: ConfigDict, targets: np.ndarray
) -> str:
  """Returns "sequence" or "step", given the result of `read_target_values`."""
  level = table.target_level if data.target_level == "auto" else data.target_level
  if data.horizon or data.split == "time":
    if level == "sequence":
      raise UsageError(
        f"data.horizon={data.horizon} with data.split={data.split!r} needs a target "
        f"for each step, but {table.source} has one for each sequence"
      )
    return "step"
  if level != "auto":
    return level
  if not table.sequence_column:
    return "step"
  _, conflicts = reduce_targets(table, targets)
  if not conflicts.size:
    return "sequence"
  varying = np.unique(np.searchsorted(table.offsets, conflicts, "right"))
  if len(varying) <= max(1, _MIN_VARYING_FRACTION * (table.lengths > 1).sum()):
    raise create_conflict_error(table, conflicts[0])
  return "step"

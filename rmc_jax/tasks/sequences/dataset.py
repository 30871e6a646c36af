"""Splits a user's tables, fits the schema, and encodes them as arrays."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rmc_jax.data.sequences.reading import find_split_files, read_sequences
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.data.splits import SPLITS
from rmc_jax.errors import UsageError
from rmc_jax.tasks.sequences import splits, targets
from rmc_jax.tasks.sequences.schema import Schema, fit_column
from rmc_jax.tasks.sequences.splits import Spans

logger = logging.getLogger(__name__)

MAX_LENGTH = 2**16  # Of a sequence with one target, which the model reads whole.
_MAX_WHOLE_LENGTH = 256  # Longer sequences with step targets are divided into windows.
_DEFAULT_WINDOW = 64


class Batch(NamedTuple):
  """Padded windows.

  Attributes:
    inputs: [batch, T, inputs], from `Schema.encode_inputs`.
    targets: [batch, T], from `Column.encode`. NaN where no target counts.
    lengths: [batch].
  """

  inputs: np.ndarray
  targets: np.ndarray
  lengths: np.ndarray


@dataclasses.dataclass(frozen=True)
class Split:
  """Encoded rows, and the spans among them that belong to one split.

  Attributes:
    inputs: [rows, inputs].
    targets: [rows], the target of each row's output. A sequence's is in its last row.
    spans: one for each sequence.
  """

  inputs: np.ndarray
  targets: np.ndarray
  spans: Spans

  def make_batch(self, windows: Spans, width: int) -> Batch:
    """Returns `windows`, padded to `width` steps by repeating their last inputs."""
    rows, is_scored = windows.list_rows(width)
    row_targets = np.where(is_scored, self.targets[rows], np.nan)
    return Batch(self.inputs[rows], row_targets, windows.lengths)

  def count_targets(self) -> int:
    is_scored = self.spans.make_row_mask(len(self.targets))
    return int((is_scored & ~np.isnan(self.targets)).sum())

  def compute_digest(self) -> str:
    digest = hashlib.sha256()
    for array in (self.inputs, self.targets, *self.spans):
      digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def read_tables(data: ConfigDict) -> dict[str, SequenceTable]:
  """Returns the table of each split that has a file in `data.path`."""
  if not data.path:
    raise UsageError(
      "data.path is empty. Set --config.data.path=FILE, or pass from_arrays(...) to "
      "Sequences. To evaluate a run on arrays, use rmc_jax.load(workdir, task=...)"
    )
  return {
    split: read_sequences(
      file,
      sequence_column=data.sequence_column,
      target_column=data.target_column,
      time_column=data.time_column,
      encoding=data.csv_encoding,
    )
    for split, file in find_split_files(data.path).items()
  }


def _resolve_names(table: SequenceTable, names: str) -> set[str]:
  return {table.resolve_name(name) for name in names.split(",") if name.strip()}


def _list_inputs(table: SequenceTable, data: ConfigDict) -> list[str]:
  """Returns the input columns. Only a forecast reads the target column."""
  ignored, target = _resolve_names(table, data.ignore_columns), table.target_column
  names = table.list_input_columns() + ([target] if data.horizon else [])
  names = [name for name in names if name not in ignored]
  if not names:
    raise UsageError(
      f"{table.source} has no input column. To forecast {target!r} from its own past, "
      "set --config.data.horizon=1"
    )
  for name in () if data.horizon else names:
    if table.get_column(name).equals(table.get_column(target)):
      raise UsageError(
        f"{table.source}, column {name!r}: it is a copy of the target {target!r}. Set "
        f"--config.data.ignore_columns={name}, or --config.data.horizon=1 to forecast"
      )
  return names


def _assign_spans(
  tables: Mapping[str, SequenceTable], data: ConfigDict, strata: np.ndarray
) -> dict[str, Spans]:
  """Holds out part of the training table for each split that has no table."""
  table = tables["train"]
  spans = {split: splits.get_sequence_spans(tables[split]) for split in tables}
  fractions = {s: data[f"{s}_fraction"] for s in SPLITS if s not in tables}
  if not fractions:
    return spans
  if data.split == "time" or (data.split == "auto" and data.horizon):
    return spans | splits.split_by_time(table, fractions)
  if not table.sequence_column:
    raise UsageError(
      f"{table.source} could hold one series or many. Set "
      "--config.data.sequence_column=NAME for the column of sequence IDs. For one "
      "series set --config.data.split=time, or --config.data.horizon=1 to forecast"
    )
  return spans | splits.split_by_sequence(table, fractions, strata, data.split_seed)


def _encode_targets(table: SequenceTable, schema: Schema, horizon: int) -> np.ndarray:
  values = schema.target.encode(table)
  row_targets = np.full(len(values), np.nan, np.float32)
  if schema.target_level == "step":
    # `shift_spans` excludes the rows whose target would come from the next sequence.
    row_targets[: len(values[horizon:])] = values[horizon:]
    return row_targets
  first, conflicts = targets.reduce_targets(table, values)
  if conflicts.size:
    raise targets.create_conflict_error(table, conflicts[0])
  for index in np.flatnonzero(np.isnan(first))[:1]:
    message = "the sequence has no target. Fill in one of its rows, or delete them"
    raise table.create_error(table.offsets[index], table.target_column, message)
  row_targets[table.offsets[1:] - 1] = first
  return row_targets


def encode_inputs(table: SequenceTable, schema: Schema, data: ConfigDict) -> np.ndarray:
  """Returns `schema.encode_inputs(table)`, after checking the table's dimensions."""
  if table.is_positional:
    names = {column.name for column in schema.inputs}
    names |= _resolve_names(table, data.ignore_columns)
    for name in sorted(set(table.list_input_columns()) - names)[:1]:
      raise UsageError(
        f"{table.source} has {len(table.list_input_columns())} features, but the "
        f"training data had no {name!r}. Use the same features as in training"
      )
  longest = table.lengths.argmax()
  if schema.target_level == "sequence" and table.lengths[longest] > MAX_LENGTH:
    raise table.create_error(
      table.offsets[longest],
      table.sequence_column,
      f"the sequence has {table.lengths[longest]} steps, and the limit is "
      f"{MAX_LENGTH}. Downsample or divide it",
    )
  return schema.encode_inputs(table)


def _select_window(spans: Spans, level: str, data: ConfigDict) -> int:
  longest = int(spans.lengths.max(initial=1))
  if level == "sequence":
    return longest
  is_whole = longest <= (_DEFAULT_WINDOW if data.horizon else _MAX_WHOLE_LENGTH)
  return min(longest, data.window or (longest if is_whole else _DEFAULT_WINDOW))


def prepare_splits(
  tables: Mapping[str, SequenceTable], data: ConfigDict
) -> tuple[Schema, dict[str, Split]]:
  """Returns the schema of the training split, and all three splits.

  Args:
    tables: the table of "train", and those of any splits that are given separately.
    data: the `data` section of the config.
  """
  if "train" not in tables or not set(tables) <= set(SPLITS):
    raise UsageError(f"tables must have 'train' and only {SPLITS}, got {list(tables)}")
  for table in tables.values():
    if not table.target_column:
      raise UsageError(f"{table.source} has no targets")
  table = tables["train"]
  problem = targets.infer_problem(table, data)
  values = targets.read_target_values(table, problem)
  level = targets.infer_target_level(table, data, values)
  is_classification = problem == "classification"
  strata = np.zeros(len(table.lengths))
  if is_classification and level == "sequence":
    strata = np.nan_to_num(targets.reduce_targets(table, values)[0], nan=-1)
  spans = _assign_spans(tables, data, strata)

  is_training = spans["train"].make_row_mask(len(values))
  target = fit_column(table, table.target_column, is_training, is_classification)
  if target.categories is not None and len(target.categories) < 2:
    raise UsageError(
      f"{table.source}, column {target.name!r}: the training split has only the "
      f"classes {target.categories}, and needs two. Correct data.target_column"
    )
  categorical = dict.fromkeys(_resolve_names(table, data.categorical_columns), True)
  inputs = [
    target
    if name == target.name
    else fit_column(table, name, is_training, categorical.get(name))
    for name in _list_inputs(table, data)
  ]
  schema = Schema(inputs, target, level, _select_window(spans["train"], level, data))

  arrays = {
    split: (encode_inputs(t, schema, data), _encode_targets(t, schema, data.horizon))
    for split, t in tables.items()
  }
  result, counts = {}, []
  for split in SPLITS:
    split_spans = splits.shift_spans(spans[split], data.horizon)
    result[split] = Split(*arrays.get(split, arrays["train"]), split_spans)
    counts.append(result[split].count_targets())
    if not counts[-1]:
      raise UsageError(
        f"{tables.get(split, table).source} has no targets in the {split} split. Add "
        "rows, or change data.horizon, data.valid_fraction or data.test_fraction"
      )
  logger.info(
    "%s of %r for each %s, with %d training, %d validation and %d test targets. "
    "Inputs: %.500s",
    *(problem.capitalize(), target.name, level, *counts),
    ", ".join(c.name + " (categorical)" * bool(c.categories) for c in inputs),
  )
  return schema, result

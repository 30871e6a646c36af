"""Reads CSV and Parquet files that have a row for each step."""

import collections
import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from rmc_jax.data import decoding
from rmc_jax.data.files import open_binary
from rmc_jax.data.sequences.columns import normalize_column, parse_times
from rmc_jax.data.sequences.table import SequenceTable, Table, create_column_error
from rmc_jax.data.tables import find_csv_header
from rmc_jax.errors import UsageError

# The row index of pandas or R, which reveals the target in a file sorted by it.
_INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_DECIMAL_COMMA = r"^[-+\x{2212}]?\d*,\d+([eE][-+]?\d+)?$"
_THOUSANDS_COMMA = r"^[-+\x{2212}]?[1-9]\d{0,2},\d{3}$"
_ENCODING_ADVICE = ". Save it as UTF-8, or set --config.data.csv_encoding=NAME"


def _select_columns(file: Path, columns: pa.Table) -> pa.Table:
  """Returns the normalized columns, except for row indices."""
  names = [name.strip() for name in columns.column_names]
  selected = {
    name: normalize_column(column)
    for name, column in zip(names, columns.columns, strict=True)
    if not _INDEX_COLUMN.fullmatch(name)
  }
  for name, count in collections.Counter(names).items():
    if count > 1 and name in selected:
      raise UsageError(f"{file} has {count} columns named {name!r}. Rename them")
  return pa.table(selected)


def _find_decimal_mark(columns: pa.Table, delimiter: str) -> str:
  """Returns "," if a cell has a comma that cannot be a thousands separator."""
  for column in columns.columns:
    column = column.filter(pc.match_substring(column, ","))
    is_decimal = pc.match_substring_regex(column, _DECIMAL_COMMA)
    if delimiter != ";":  # Spreadsheets use ";" where the comma is the decimal mark.
      is_ambiguous = pc.match_substring_regex(column, _THOUSANDS_COMMA)
      is_decimal = pc.and_not(is_decimal, is_ambiguous)
    if pc.any(is_decimal).as_py():
      return ","
  return "."


def read_csv(file: Path, header_column: str, encoding: str) -> Table:
  """Reads every cell as a string. The header is the first row with `header_column`."""
  encoding = decoding.select_encoding(file, decoding.read_header(file), encoding)
  chunks = decoding.read_chunks(file, encoding, advice=_ENCODING_ADVICE)
  lines = decoding.iterate_lines(decoding.require_words(chunks, file))
  header_row, delimiter, names = find_csv_header(lines, header_column)
  if not header_row:
    raise create_column_error(file, header_column, names)
  blank_rows: list[int] = []
  invalid_rows: list[pyarrow.csv.InvalidRow] = []

  def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
    if row.text.replace(delimiter, "").strip():
      invalid_rows.append(row)
      return "error"
    blank_rows.append(row.number)
    return "skip"

  try:
    with open_binary(file) as stream:
      columns = pyarrow.csv.read_csv(
        stream,
        # Only the serial reader numbers its invalid rows.
        pyarrow.csv.ReadOptions(
          use_threads=False, skip_rows=header_row - 1, encoding=encoding
        ),
        pyarrow.csv.ParseOptions(
          delimiter=delimiter,
          newlines_in_values=True,
          ignore_empty_lines=False,
          invalid_row_handler=handle_invalid_row,
        ),
        pyarrow.csv.ConvertOptions(default_column_type=pa.string()),
      )
  except (pa.ArrowInvalid, UnicodeError) as error:
    if not invalid_rows:
      advice = _ENCODING_ADVICE if "utf" in str(error).lower() else ""
      cause = str(error).splitlines()[0]
      raise UsageError(f"{file} is not valid CSV: {cause}{advice}") from None
    row = invalid_rows[0]
    raise UsageError(
      f"{file}, row {row.number}: {row.text[:80]!r} has {row.actual_columns} field(s), "
      f"but the header has {row.expected_columns}. Complete or delete the row, and "
      f"quote each field that contains {delimiter!r}"
    ) from None
  columns = _select_columns(file, columns)
  row_numbers = np.arange(len(columns) + len(blank_rows)) + header_row + 1
  row_numbers = row_numbers[~np.isin(row_numbers, blank_rows)]
  is_filled = functools.reduce(pc.or_, map(pc.is_valid, columns.columns)).to_numpy()
  if len(names) == 1:  # A blank row is then a missing value, except at the end.
    is_filled = np.logical_or.accumulate(is_filled[::-1])[::-1]
  if not is_filled.all():
    columns, row_numbers = columns.filter(is_filled), row_numbers[is_filled]
  decimal_mark = _find_decimal_mark(columns, delimiter)
  return Table(str(file), columns, row_numbers, decimal_mark=decimal_mark)


def read_parquet(file: Path) -> Table:
  try:
    with open_binary(file) as stream:
      columns = _select_columns(file, pyarrow.parquet.ParquetFile(stream).read())
  except pa.ArrowException as error:
    cause = str(error).splitlines()[0]
    raise UsageError(f"{file} is truncated or corrupt: {cause}") from None
  return Table(str(file), columns, np.arange(1, len(columns) + 1))


def group_rows(
  table: Table, sequence_column: str, target_column: str, time_column: str
) -> SequenceTable:
  """Sorts the rows by sequence, in order of first occurrence, and then by time."""
  if not len(table.columns):
    raise UsageError(f"{table.source} has no rows")
  sequence_column, target_column, time_column = (
    name and table.resolve_name(name)
    for name in (sequence_column, target_column, time_column)
  )
  sequence_indices = np.zeros(len(table.columns), np.int32)
  if sequence_column:
    ids = table.get_column(sequence_column).combine_chunks()
    if (row := pc.index(ids.is_null(nan_is_null=True), True).as_py()) >= 0:
      message = "the sequence ID is missing. Fill in the cell or delete the row"
      raise table.create_error(row, sequence_column, message)
    sequence_indices = ids.dictionary_encode().indices.to_numpy()
    is_single_row = np.count_nonzero(sequence_indices == sequence_indices[-1]) == 1
    if is_single_row and _SUMMARY_LABEL.fullmatch(last_id := str(ids[-1])):
      message = f"{last_id!r} marks a summary of the other rows. Delete the row"
      raise table.create_error(len(ids) - 1, sequence_column, message)
  if time_column:
    times = parse_times(table, time_column)
    order = np.lexsort((times, sequence_indices))
    times = times[order]
    is_repeated = (times[1:] == times[:-1]) & (np.diff(sequence_indices[order]) == 0)
    for index in np.flatnonzero(is_repeated)[:1]:
      raise table.create_error(
        order[index + 1],
        time_column,
        f"row {table.row_numbers[order[index]]} of the same sequence has the same "
        "time. Delete one of the rows, or correct data.sequence_column",
      )
  else:
    times, order = None, np.argsort(sequence_indices, stable=True)
  if (np.diff(order) < 0).any():
    table = dataclasses.replace(
      table, columns=table.columns.take(order), row_numbers=table.row_numbers[order]
    )
  return SequenceTable(
    **vars(table),
    offsets=np.r_[0, np.bincount(sequence_indices).cumsum()],
    sequence_column=sequence_column,
    target_column=target_column,
    time_column=time_column,
    times=times,
  )

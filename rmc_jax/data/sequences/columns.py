"""Converts a column to numbers, labels or times."""

import contextlib
import functools
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rmc_jax.data.sequences.table import Table

# In a numeric column these strings are missing values, in any case.
MISSING_MARKERS = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
_TIMESTAMP_PATTERN = re.compile(r"[:/ ]|\d-\d|\..*\.")  # Matches no number.
_SAMPLE_SIZE = 1000
# A digit and no letter except an exponent, so that "$5" is an error and not a category.
_NUMERIC_PATTERN = r"^[^\pL]*\d[^\pL]*([eE][-+]?\d+)?$"


def _remove_missing_markers(column: pa.ChunkedArray) -> pa.ChunkedArray:
  is_missing = pc.is_in(pc.ascii_lower(column), pa.array(MISSING_MARKERS))
  return pc.if_else(is_missing, None, column)


def _convert_column(
  table: Table,
  name: str,
  column: pa.ChunkedArray,
  convert: Callable[[pa.ChunkedArray], pa.ChunkedArray],
  message: str,
) -> pa.ChunkedArray:
  """Returns `convert(column)`, or bisects for the first cell that it rejects."""
  try:
    return convert(column)
  except pa.ArrowInvalid:
    start, end = 0, len(column)
  while end - start > 1:
    middle = (start + end) // 2
    try:
      convert(column[start:middle])
      start = middle
    except pa.ArrowInvalid:
      end = middle
  value = str(table.get_column(name)[start])[:80]
  raise table.create_error(start, name, f"{value!r} {message}")


def is_numeric(column: pa.ChunkedArray) -> bool:
  """Returns whether at least half of a sample of the values resemble numbers."""
  if column.type != pa.string():
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
  column = column.drop_null()
  sample = column[:: max(1, len(column) // _SAMPLE_SIZE)]
  matches = pc.match_substring_regex(_remove_missing_markers(sample), _NUMERIC_PATTERN)
  return 2 * pc.sum(matches, min_count=0).as_py() >= pc.count(matches).as_py()


def parse_numbers(table: Table, name: str, advice: str = "") -> np.ndarray:
  """Returns a column as float64, with NaN for missing values.

  Args:
    table: the table.
    name: the column.
    advice: appended to the message about a cell that is not a number.
  """
  column = table.get_column(name)
  if column.type == pa.string() and table.decimal_mark == ".":
    with contextlib.suppress(pa.ArrowInvalid):  # Plain numbers need no cleaning.
      column = column.cast(pa.float64())
  if column.type == pa.string() or not is_numeric(column):
    column = _remove_missing_markers(column.cast(pa.string()))
    column = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
    if table.decimal_mark == ",":  # A point may separate thousands, so it must fail.
      column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
  message = (
    f"is not a number like 1234{table.decimal_mark}5. Write it without a unit or a "
    f"thousands separator, or leave the cell empty{advice}"
  )
  convert = functools.partial(pc.cast, target_type=pa.float64(), safe=False)
  values = _convert_column(table, name, column, convert, message).to_numpy()
  if (rows := np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)).size:
    message = f"{values[rows[0]]} is not finite in float32. Correct or remove the value"
    raise table.create_error(int(rows[0]), name, message)
  return values


def parse_labels(table: Table, name: str) -> pa.ChunkedArray:
  """Returns a column in its original type, with null for missing values."""
  column = table.get_column(name)
  if pa.types.is_floating(column.type):
    return pc.if_else(pc.is_nan(column), None, column)
  if column.type == pa.string() and is_numeric(column):
    return _remove_missing_markers(column)
  return column


def parse_times(table: Table, name: str) -> np.ndarray:
  """Returns a column of numbers or ISO 8601 timestamps as sortable numbers."""
  column = table.get_column(name)
  message = "is not an ISO 8601 time. Write all times like 2024-01-31 13:45:00"
  first = str(column[0])
  if column.type == pa.string() and _TIMESTAMP_PATTERN.search(first):
    has_zone = first.endswith("Z") or "+" in first[10:] or "-" in first[10:]
    timestamp_type = pa.timestamp("us", "UTC" if has_zone else None)
    convert = functools.partial(pc.cast, target_type=timestamp_type)
    column = _convert_column(table, name, column, convert, message)
  if pa.types.is_temporal(column.type):
    column = column.cast(f"int{column.type.bit_width}")
  if pa.types.is_integer(column.type):
    times = column.to_numpy()  # Float64 would round nanoseconds.
  else:
    times = parse_numbers(table, name, ". Write dates like 2024-01-31")
  if (rows := np.flatnonzero(np.isnan(times))).size:
    raise table.create_error(
      int(rows[0]), name, "the time is missing. Fill in the cell"
    )
  return times


def normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
  """Decodes dictionaries and decimals. Strings become NFC, trimmed, null if empty."""
  if pa.types.is_dictionary(column.type):
    column = column.cast(column.type.value_type)
  if pa.types.is_decimal(column.type) or pa.types.is_float16(column.type):
    return column.cast(pa.float64())
  text_types = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null()
  if column.type not in text_types:
    return column
  column = column.cast(pa.string())
  if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
    column = pc.utf8_normalize(column, "NFC")
    column = pc.replace_substring(column, "\N{NO-BREAK SPACE}", " ")
  column = pc.utf8_trim_whitespace(column)
  return pc.if_else(pc.equal(column, ""), None, column)

"""The table that every reader returns."""

import dataclasses

import numpy as np
import pyarrow as pa

from rmc_jax.data.tables import find_column
from rmc_jax.errors import UsageError, find_closest_match


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
  """Columns whose errors name the cell's location in the source.

  Attributes:
    source: the name of the file.
    columns: the cells. Strings are trimmed, and null if empty.
    row_numbers: each row's number in the source.
    row_unit: what `row_numbers` count, such as "row" or "line".
    decimal_mark: "." or ",", for numbers that are stored as strings.
  """

  source: str
  columns: pa.Table
  row_numbers: np.ndarray
  row_unit: str = "row"
  decimal_mark: str = "."

  def get_column(self, name: str) -> pa.ChunkedArray:
    """Returns a column. Without an exact match, the case of `name` is ignored."""
    return self.columns[self.resolve_name(name)]

  def resolve_name(self, name: str) -> str:
    """Returns the table's spelling of the column `name`."""
    names = self.columns.column_names
    if (index := find_column(names, name)) is None:
      raise create_column_error(self.source, name, names)
    return names[index]

  def create_error(self, row: int, column: str, message: str) -> UsageError:
    """Returns an error about the cell of `column` at the index `row`."""
    location = f"{self.row_unit} {self.row_numbers[row]}, column {column!r}"
    return UsageError(f"{self.source}, {location}: {message}")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SequenceTable(Table):
  """A table whose rows are sorted by sequence, and then by step.

  Attributes:
    offsets: [sequences + 1], each sequence's first row index, and then the row count.
    sequence_column: the column of sequence IDs, or "" for a single series.
    target_column: the column of targets, or "" if there is none.
    time_column: the column that orders the steps, or "".
    times: the values of `time_column` as numbers, or None.
    target_level: "sequence" or "step" if the source specifies it, or else "auto".
    problem: "classification" or "regression" if the source specifies it, or "auto".
    is_positional: whether the columns have generated names.
  """

  offsets: np.ndarray
  sequence_column: str = ""
  target_column: str = ""
  time_column: str = ""
  times: np.ndarray | None = None
  target_level: str = "auto"
  problem: str = "auto"
  is_positional: bool = False

  @property
  def lengths(self) -> np.ndarray:
    return np.diff(self.offsets)

  def list_input_columns(self) -> list[str]:
    """Returns the names of the columns that have no other role."""
    roles = self.sequence_column, self.target_column, self.time_column
    return [name for name in self.columns.column_names if name not in roles]


def create_column_error(source: object, name: str, names: list[str]) -> UsageError:
  hint = f"; did you mean {find_closest_match(name, names)!r}?" if names else ""
  return UsageError(f"{source} has no column {name!r}, only {str(names)[:300]}{hint}")

"""Reads a user's labeled vectors."""

from pathlib import Path

import numpy as np

from rmc_jax.data.sequences.columns import parse_numbers
from rmc_jax.data.sequences.reading import read_sequences
from rmc_jax.errors import UsageError

_LABEL_COLUMN = "label"
_COLUMN_ADVICE = ". Delete the column if it is not a coordinate"


def _read_npy(file: Path) -> tuple[list[str], np.ndarray]:
  try:
    with file.open("rb") as stream:
      vectors = np.lib.format.read_array(stream)
  except ValueError as error:
    raise UsageError(f"{file} is not a .npy file of numbers: {error}") from None
  if vectors.ndim != 2:
    raise UsageError(
      f"{file} has shape {vectors.shape}, expected [vectors, coordinates]"
    )
  return list(map(str, range(len(vectors)))), vectors


def read_vectors(file: Path) -> tuple[list[str], np.ndarray]:
  """Returns the distinct labels, and the vectors [K, D].

  Args:
    file: a table with a row for each vector, whose columns are "label" and the
      coordinates; or a .npy array, whose labels are its row indices.
  """
  if file.suffix.lower() == ".npy":
    return _read_npy(file)
  table = read_sequences(file, header_column=_LABEL_COLUMN)
  label_column = table.resolve_name(_LABEL_COLUMN)
  rows: dict[str, int] = {}
  for row, label in enumerate(table.get_column(label_column).to_pylist()):
    if label is None or rows.setdefault(str(label), row) != row:
      problem = "the label is missing" if label is None else f"{label!r} is a duplicate"
      raise table.create_error(row, label_column, f"{problem}. Give each row its own")
  names = [name for name in table.columns.column_names if name != label_column]
  vectors = np.empty((len(rows), len(names)))
  for index, name in enumerate(names):
    vectors[:, index] = parse_numbers(table, name, _COLUMN_ADVICE)
  for row, index in np.argwhere(np.isnan(vectors))[:1].tolist():
    raise table.create_error(row, names[index], "the coordinate is missing. Fill it in")
  return list(rows), vectors

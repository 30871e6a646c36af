"""Finds the files of each split, and selects a reader by suffix."""

import re
from pathlib import Path

from rmc_jax.data.files import require_existing_path
from rmc_jax.data.formats import remove_compression_suffix
from rmc_jax.data.sequences.arrays import read_npz
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.data.sequences.tabular import group_rows, read_csv, read_parquet
from rmc_jax.data.sequences.ts_format import read_ts
from rmc_jax.errors import UsageError

_SUFFIXES = (".csv", ".tsv", ".parquet", ".npz", ".ts")
_SPLIT_FILE = re.compile(r"(?:[^.].*[-_. ])?(train|valid|test)(?:ing|ation)?", re.I)


def _get_uncompressed_name(file: Path) -> Path:
  return Path(remove_compression_suffix(file.name).lower())


def find_split_files(path: str) -> dict[str, Path]:
  """Returns the file of "train", and those of "valid" and "test" if they exist.

  Args:
    path: a file, or a directory whose file names end in their split. As in the UEA
      archive, NAME_TRAIN.ts implies the NAME_TEST.ts beside it.
  """
  root = require_existing_path(path)
  if not root.is_dir():
    test_file = root.with_name(root.name.replace("_TRAIN.ts", "_TEST.ts"))
    has_test_file = test_file != root and test_file.exists()
    return {"train": root} | ({"test": test_file} if has_test_file else {})
  files: dict[str, Path] = {}
  for file in sorted(root.iterdir()):
    name = _get_uncompressed_name(file)
    if name.suffix in _SUFFIXES and (match := _SPLIT_FILE.fullmatch(name.stem)):
      if match[1] in files:
        raise UsageError(
          f"{root} has two {match[1]} files, {files[match[1]].name} and {file.name}. "
          "Move one of them"
        )
      files[match[1]] = file
  if "train" not in files:
    raise UsageError(
      f"{root} has no file such as train.csv or NAME_TRAIN.ts. Set data.path to a file"
    )
  return files


def read_sequences(
  file: Path,
  *,
  sequence_column: str = "",
  target_column: str = "",
  time_column: str = "",
  header_column: str = "",
  encoding: str = "utf-8",
) -> SequenceTable:
  """Reads a file. The keyword arguments apply to CSV and Parquet.

  Args:
    file: may be compressed, as in readings.csv.gz.
    sequence_column: the column of sequence IDs, or "" for a single series.
    target_column: the column of targets, or "" if `header_column` is given.
    time_column: the column that orders the steps, or "" for the order of the rows.
    header_column: a column that identifies the header of a file without targets.
    encoding: that of a CSV file that is not Unicode.
  """
  suffix = _get_uncompressed_name(file).suffix
  if suffix not in _SUFFIXES:
    raise UsageError(
      f"{file} has the unsupported suffix {suffix!r}. Save it as one of "
      f"{', '.join(_SUFFIXES)}"
    )
  if suffix in (".npz", ".ts"):
    return read_npz(file) if suffix == ".npz" else read_ts(file)
  if not (header_column := header_column or target_column):
    raise UsageError(
      f"{file} is a table, so set --config.data.target_column=NAME, and "
      "--config.data.sequence_column=NAME for the column of sequence IDs"
    )
  is_parquet = suffix == ".parquet"
  table = read_parquet(file) if is_parquet else read_csv(file, header_column, encoding)
  return group_rows(table, sequence_column, target_column, time_column)

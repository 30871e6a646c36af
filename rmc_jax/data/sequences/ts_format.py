"""Reads the .ts format of the UEA and UCR archives, sktime and aeon."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rmc_jax.data import decoding
from rmc_jax.data.sequences.arrays import from_arrays
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.errors import UsageError


def _read_metadata(file: Path, lines: Iterator[tuple[int, str]]) -> dict[str, str]:
  """Consumes `lines` up to @data. Returns the first word of each tag, in lowercase."""
  metadata: dict[str, Any] = {}
  for line_number, line in lines:
    tag, *words = line.lower().split()
    if tag == "@data":
      return metadata
    if not tag.startswith("@"):
      raise UsageError(
        f"{file}, line {line_number}: expected a tag such as @data or a comment that "
        f"starts with #, got {line[:40]!r}"
      )
    metadata[tag[1:]] = words[0] if words else ""
  raise UsageError(f"{file} has no line @data, so it is not in the .ts format")


def _parse_sequence(location: str, fields: list[str]) -> np.ndarray:
  """Returns [steps, dimensions], given the comma-separated values of each dimension."""
  dimensions: list[np.ndarray] = []
  for number, field in enumerate(fields, 1):
    try:
      dimensions.append(np.array(field.replace("?", "nan").split(","), float))
    except ValueError as error:
      raise UsageError(
        f"{location}, dimension {number}: {str(error)[:100]}. Write ? for a missing "
        "value"
      ) from None
    if len(dimensions[-1]) != len(dimensions[0]):
      raise UsageError(
        f"{location}, dimension {number}: it has {len(dimensions[-1])} values, but "
        f"dimension 1 has {len(dimensions[0])}. Pad the shorter one with ?"
      )
  return np.stack(dimensions, 1)


def read_ts(file: Path) -> SequenceTable:
  """Reads a file with a sequence on each line, and optionally its target."""
  encoding = decoding.select_encoding(file, decoding.read_header(file), "utf-8")
  # Descriptions in the archives' comments are not all UTF-8.
  chunks = decoding.read_chunks(file, encoding, errors="backslashreplace")
  stripped_lines = enumerate(map(str.strip, decoding.iterate_lines(chunks)), 1)
  lines = ((n, line) for n, line in stripped_lines if line and line[0] not in "#%")
  metadata = _read_metadata(file, lines)
  if metadata.get("timestamps") == "true":
    raise UsageError(
      f"{file} has @timeStamps true, which is not supported. Convert it to a CSV file "
      "with a time column"
    )
  is_regression = metadata.get("targetlabel") == "true"
  has_targets = is_regression or metadata.get("classlabel") == "true"
  sequences: list[np.ndarray] = []
  targets, line_numbers = [], []
  for line_number, line in lines:
    location, fields = f"{file}, line {line_number}", line.split(":")
    if has_targets:
      targets.append(fields.pop())
      if not fields or "," in targets[-1]:
        raise UsageError(f"{location}: the target is missing. End the line in :TARGET")
    sequences.append(_parse_sequence(location, fields))
    line_numbers.append(line_number)
    if len(fields) != sequences[0].shape[1]:
      raise UsageError(
        f"{location}: it has {len(fields)} dimension(s), but line {line_numbers[0]} "
        f"has {sequences[0].shape[1]}. Complete or delete the line"
      )
  if not sequences:
    raise UsageError(f"{file} has no sequences after @data")
  table = from_arrays(sequences, targets if has_targets else None, source=str(file))
  return dataclasses.replace(
    table,
    row_numbers=np.repeat(line_numbers, table.lengths),
    row_unit="line",
    problem="regression" if is_regression else "classification",
  )

"""Converts arrays and .npz files to a table."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rmc_jax.data.files import open_binary
from rmc_jax.data.sequences.columns import normalize_column
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.errors import UsageError

_NPZ_NAMES = {"inputs": "inputs", "x": "inputs", "targets": "targets", "y": "targets"}


def _concatenate_steps(
  source: str, name: str, sequences: Any, lengths: np.ndarray
) -> np.ndarray:
  """Returns [rows, features], from the first `lengths` steps of each sequence."""
  parts: list[np.ndarray] = []
  for index, (sequence, length) in enumerate(zip(sequences, lengths, strict=True)):
    array = np.asarray(sequence)
    array = array[:, None] if array.ndim == 1 else array
    width = parts[0].shape[1] if parts else None
    if array.ndim != 2 or len(array) < length or width not in (None, array.shape[1]):
      raise UsageError(
        f"{source}: {name}[{index}] has shape {np.shape(sequence)}, expected "
        f"[{length}, {width or 'features'}], with the steps on the first axis"
      )
    parts.append(array[:length])
  return np.concatenate(parts)


def _find_lengths(source: str, inputs: Any, lengths: Any) -> np.ndarray:
  try:
    sizes = np.array([len(sequence) for sequence in inputs])
  except TypeError:
    sizes = np.array([])
  if not sizes.size:
    raise UsageError(
      f"{source}: inputs must be [sequences, steps, features], or a list of arrays "
      "[steps, features]. For a single series, use inputs[None]"
    )
  lengths = sizes if lengths is None else np.asarray(lengths)
  if lengths.shape != sizes.shape or lengths.dtype.kind not in "iu":
    raise UsageError(
      f"{source}: lengths must be {len(sizes)} integers, got {lengths.dtype} of shape "
      f"{lengths.shape}"
    )
  for index in np.flatnonzero((lengths < 1) | (lengths > sizes))[:1]:
    raise UsageError(
      f"{source}: sequence {index} has length {lengths[index]}, which must be at least "
      f"1 and at most its {sizes[index]} steps"
    )
  return lengths.astype(np.int64)


def _flatten_targets(
  source: str, targets: Any, lengths: np.ndarray
) -> tuple[np.ndarray, str]:
  """Returns a target for each row, and the target level."""
  is_iterable = bool(np.iterable(targets))
  count = len(targets) if is_iterable else "a scalar"
  if count != len(lengths):
    raise UsageError(
      f"{source}: targets must have an entry for each of the {len(lengths)} sequences, "
      f"got {count}"
    )
  if all(np.size(target) == 1 for target in targets):
    return np.repeat(np.reshape(np.asarray(targets), -1), lengths), "sequence"
  values = _concatenate_steps(source, "targets", targets, lengths)
  if values.shape[1] != 1:
    raise UsageError(
      f"{source}: targets has {values.shape[1]} values for each step, expected 1. For "
      "one-hot targets, use targets.argmax(-1)"
    )
  return values[:, 0], "step"


def _to_column(source: str, name: str, values: np.ndarray) -> pa.ChunkedArray:
  try:
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return normalize_column(pa.chunked_array([pa.array(values, from_pandas=True)]))
  except pa.ArrowException as error:
    raise UsageError(f"{source}: {name} must be numbers or strings: {error}") from None


def from_arrays(
  inputs: Any, targets: Any = None, lengths: Any = None, *, source: str = "the arrays"
) -> SequenceTable:
  """Returns a table with the columns "sequence", "input_0" and so on, and "target".

  Args:
    inputs: [sequences, steps, features], or a list of arrays [steps, features]. The
      last axis is optional. NaN is a missing value.
    targets: [sequences], or [sequences, steps], or a list of arrays [steps].
    lengths: [sequences], the steps before the padding. By default there is no padding.
    source: the name of the data in error messages.
  """
  if hasattr(inputs, "shape"):
    inputs = np.asarray(inputs)
  if hasattr(targets, "shape"):
    targets = np.asarray(targets)
  step_counts = _find_lengths(source, inputs, lengths)
  values = _concatenate_steps(source, "inputs", inputs, step_counts)
  sequence_indices = np.repeat(np.arange(len(step_counts)), step_counts)
  columns = {"sequence": pa.array(sequence_indices)} | {
    f"input_{index}": _to_column(source, "inputs", column)
    for index, column in enumerate(values.T)
  }
  target_level = "auto"
  if targets is not None:
    row_targets, target_level = _flatten_targets(source, targets, step_counts)
    if target_level == "step":
      for index, (target, sequence) in enumerate(zip(targets, inputs, strict=True)):
        if len(target) not in (len(sequence), step_counts[index]):
          raise UsageError(
            f"{source}: targets[{index}] has {len(target)} steps, but inputs[{index}] "
            f"has {len(sequence)}"
          )
    columns["target"] = _to_column(source, "targets", row_targets)
  return SequenceTable(
    source,
    pa.table(columns),
    sequence_indices,
    row_unit="sequence",
    offsets=np.r_[0, step_counts.cumsum()],
    sequence_column="sequence",
    target_column="" if targets is None else "target",
    target_level=target_level,
    is_positional=True,
  )


def read_npz(file: Path) -> SequenceTable:
  """Reads the arguments of `from_arrays`. "x" and "y" also name inputs and targets."""
  try:
    with open_binary(file) as stream, np.lib.npyio.NpzFile(stream) as archive:
      names = archive.files
      arrays = {_NPZ_NAMES.get(name.lower(), name): archive[name] for name in names}
  except UsageError:
    raise
  except (ValueError, zipfile.BadZipFile, zlib.error) as error:
    raise UsageError(
      f"{file} cannot be read: {error}. Save padded arrays of numbers or strings, as "
      "in np.savez(file, inputs=..., targets=..., lengths=...)"
    ) from None
  is_known = arrays.keys() <= {"inputs", "targets", "lengths"}
  if "inputs" not in arrays or not is_known or len(arrays) < len(names):
    raise UsageError(
      f"{file} has the arrays {names}, expected 'inputs' (or 'x'), 'targets' (or 'y') "
      "and optionally 'lengths'"
    )
  return from_arrays(**arrays, source=str(file))

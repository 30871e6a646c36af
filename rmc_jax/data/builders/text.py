"""A user's own text."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rmc_jax.data.builders.base import TextBuilder
from rmc_jax.data.files import File, expand_archives
from rmc_jax.data.reading import read_text
from rmc_jax.data.selection import list_input_files, select_text_files
from rmc_jax.data.splits import SPLITS, infer_splits, match_splits
from rmc_jax.errors import UsageError


class PlainText(TextBuilder):
  """A text file, a table, an archive, or a directory of those in sorted order.

  Splits are inferred from the files' paths unless patterns are given. Content that
  several files repeat is read once.

  Args:
    path: the file or directory.
    encoding: that of the files that have no byte-order mark and are not UTF-8.
    text_column: the column to read from JSON Lines, CSV and Parquet files.
    train_files: comma-separated glob patterns, relative to `path`.
    valid_files: the same, for validation.
    test_files: the same, for testing.
    **kwargs: passed to `tfds.core.DatasetBuilder`.
  """

  def __init__(
    self,
    path: str | os.PathLike[str],
    encoding: str = "utf-8",
    *,
    text_column: str = "text",
    train_files: str = "",
    valid_files: str = "",
    test_files: str = "",
    **kwargs: Any,
  ) -> None:
    self._encoding, self._text_column = encoding, text_column
    self._patterns = {"train": train_files, "valid": valid_files, "test": test_files}
    super().__init__(path, **kwargs)

  def identity(self) -> tuple[str, ...]:
    options = self._encoding, self._text_column, *self._patterns.values()
    return (*super().identity(), *options)

  def find_files(self) -> list[Path]:
    return self._select_files(list_input_files(self.path))

  def split_files(self) -> Mapping[str, list[File]]:
    files = self._select_files(
      list(expand_archives(self.files, self._temporary_directory))
    )
    if any(self._patterns.values()):
      splits = match_splits(files, self.path, self._patterns)
    else:
      splits = infer_splits(files, self.path)
    assigned = set().union(*splits.values())
    self._log_skipped([f for f in files if f not in assigned], "belong to no split")
    return self._deduplicate(splits) if len(assigned) > 1 else splits

  def read(self, file: File) -> Iterable[str]:
    return read_text(file, self._encoding, self._text_column)

  def _select_files[F: File](self, files: list[F]) -> list[F]:
    selected, skipped = select_text_files(files, self.path)
    for reason, skipped_files in skipped.items():
      self._log_skipped(skipped_files, reason)
    return selected

  def _deduplicate(self, splits: Mapping[str, list[File]]) -> dict[str, list[File]]:
    """Drops repeated content, keeping its held-out occurrence."""
    copies, self._repeated_spans = self._find_repeats(
      [splits[split] for split in reversed(SPLITS) if split in splits]
    )
    for split, files in splits.items():
      if copies.issuperset(files):
        raise UsageError(
          f"the {split} split has only text that another split repeats, as in "
          f"{files[0]}. Give each split its own text, or set data.path to one file"
        )
    self._log_skipped(sorted(copies, key=str), "repeat the content of other files")
    return {
      split: [file for file in files if file not in copies]
      for split, files in splits.items()
    }

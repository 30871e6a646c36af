"""The base class of the builders."""

import abc
import functools
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from rmc_jax.data import duplicates
from rmc_jax.data.decoding import require_words
from rmc_jax.data.files import File, format_file_list, require_existing_path
from rmc_jax.data.formats import get_compression, get_format
from rmc_jax.data.tables import join_rows

logger = logging.getLogger(__name__)
# Otherwise constructing a builder can look it up in a Google Cloud bucket.
gcs_utils._is_gcs_disabled = True
_TYPICAL_COMPRESSION_RATIO = 3


class TextBuilder(tfds.core.GeneratorBasedBuilder):
  """A corpus on disk, whose examples are `{"text": ...}` in reading order.

  The concatenation of a split's examples is its text. `prepare` consumes the generators
  directly. TFDS's `download_and_prepare` also works, with `file_format="array_record"`,
  which is available on Linux only.

  Args:
    path: the corpus's file or directory.
    **kwargs: passed to `tfds.core.DatasetBuilder`.

  Attributes:
    files: every file that the builder reads.
    messages: the level and text of what the last split assignment logged.
  """

  VERSION = tfds.core.Version("1.0.0")

  def __init__(self, path: str | os.PathLike[str], **kwargs: Any) -> None:
    self.path = require_existing_path(path)
    self.messages: list[tuple[int, str]] = []
    self._repeated_spans: dict[File, list[duplicates.Span]] = {}
    self.files = self.find_files()
    super().__init__(**kwargs)

  @abc.abstractmethod
  def find_files(self) -> list[Path]:
    """Returns the corpus's files under `path`. This runs even if it is cached."""

  @abc.abstractmethod
  def split_files(self) -> Mapping[str, Sequence[Any]]:
    """Returns the files of "train", and optionally of "valid" and "test"."""

  @abc.abstractmethod
  def read(self, file: Any) -> Iterable[str]:
    """Returns a file's text in chunks that split no word. It ends with a newline."""

  def identity(self) -> tuple[str, ...]:
    """Returns the cache key: what the text depends on, besides the files' content."""
    return (str(self.path.resolve()),)

  def documents(self) -> dict[str, Iterator[str]]:
    """Returns the text of the examples, by split."""
    return {
      split: (example["text"] for _, example in examples)
      for split, examples in self._split_generators(None).items()
    }

  @functools.cached_property
  def _temporary_directory(self) -> Path:
    """Holds extracted archives until the builder is garbage-collected."""
    directory = tempfile.mkdtemp(prefix="rmc_jax-")
    weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)

  def _log_files(self, level: int, summary: str, files: Sequence[File]) -> None:
    if files:
      message = f"{summary}: {format_file_list(files, self.path)}"
      self.messages.append((level, message))
      logger.log(level, "%s", message)

  def _log_skipped(self, files: Sequence[File], reason: str) -> None:
    self._log_files(
      logging.WARNING, f"Skipped {len(files)} file(s) that {reason}", files
    )

  def _find_repeats(
    self, groups: Sequence[Sequence[File]]
  ) -> tuple[set[File], dict[File, list[duplicates.Span]]]:
    """Returns the files that are copies, and the repeated passages of the others.

    The occurrence that is kept is in the earliest group, then in the longest file, then
    in the file with the shortest path.
    """
    total_bytes = sum(
      file.stat().st_size * _TYPICAL_COMPRESSION_RATIO
      if get_compression(file.name) or get_format(file.name) == "parquet"
      else file.stat().st_size
      for group in groups
      for file in group
    )
    interval = duplicates.get_sampling_interval(total_bytes)
    fingerprints: dict[File, duplicates.Fingerprint] = {}
    for group in groups:
      pairs = [
        (f, duplicates.compute_fingerprint(self.read(f), interval)) for f in group
      ]
      fingerprints |= sorted(pairs, key=lambda p: (-p[1].length, len(str(p[0]))))
    all_spans = duplicates.find_repeated_spans(list(fingerprints.values()), interval)
    spans = {file: s for file, s in zip(fingerprints, all_spans, strict=True) if s}
    copies = {file for file in spans if spans[file] == [(0, fingerprints[file].length)]}
    return copies, {file: spans[file] for file in spans if file not in copies}

  def _info(self) -> tfds.core.DatasetInfo:
    return tfds.core.DatasetInfo(
      builder=self,
      description=self.__doc__,
      features=tfds.features.FeaturesDict({"text": tfds.features.Text()}),
      disable_shuffling=True,
    )

  def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
    self.messages = []
    splits = self.split_files()
    summary = "Removed passages that other files repeat from"
    self._log_files(logging.WARNING, summary, list(self._repeated_spans))
    for split, files in splits.items():
      self._log_files(logging.INFO, f"Files of the {split} split", files)
    return {split: self._generate_examples(split, splits[split]) for split in splits}

  def _read_without_repeats(self, file: Any) -> Iterable[str]:
    if spans := self._repeated_spans.get(file):
      return join_rows(duplicates.remove_spans(self.read(file), spans))
    return self.read(file)

  def _generate_examples(self, split: str, files: Sequence[Any]) -> Iterator[Any]:
    source = f"the {split} text of {self.path}" if files[1:] else files[0]
    chunks = (chunk for file in files for chunk in self._read_without_repeats(file))
    return enumerate({"text": chunk} for chunk in require_words(chunks, source))

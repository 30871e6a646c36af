"""The builders of `data.pipeline_version=1`, which reproduce stored runs' tokens.

What these return for an input that they accept must never change.
"""

import codecs
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rmc_jax.data import boilerplate
from rmc_jax.data.builders import gutenberg
from rmc_jax.data.builders.text import PlainText
from rmc_jax.data.decoding import read_chunks, read_header
from rmc_jax.data.files import File, list_files
from rmc_jax.errors import UsageError

_SKIPPED_SUFFIX = re.compile(
  r"\.(jpe?g|png|gif|webp|ico|heic|mp[34]|wav|mov|pdf|epub|mobi|docx?|xlsx?|zip|pyc)",
  re.IGNORECASE,
)
_BOOK_NAME = re.compile(r".*\.txt(\.utf-?8)?(\.gz)?", re.IGNORECASE | re.DOTALL)
_SPLITS_BY_KEYWORD = {
  **dict.fromkeys(("train", "training"), "train"),
  **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
  **dict.fromkeys(("test", "testing"), "test"),
}


def _parse_split(name: str) -> str | None:
  """Returns the split in a name such as test, ptb.test.txt or news_test.txt.gz."""
  parts = name.lower().removesuffix(".gz").split(".")
  words = (re.split(r"[-_]", re.sub(r"[-_]?\d+$", "", part))[-1] for part in parts)
  return next(filter(None, map(_SPLITS_BY_KEYWORD.get, words)), None)


class PlainTextV1(PlainText):
  """Reads every file verbatim, and infers splits from top-level names only."""

  def find_files(self) -> list[Path]:
    files = list_files(self.path)
    if not self.path.is_dir():
      return files
    run_directories = {file.parent for file in files if file.name == "word_counts.txt"}
    files = [
      file
      for file in files
      if run_directories.isdisjoint(file.parents)
      and not _SKIPPED_SUFFIX.fullmatch(file.suffix)
    ]
    if not files:
      raise UsageError(f"{self.path} is empty: it has no text files")
    return files

  def split_files(self) -> dict[str, list[File]]:
    splits: dict[str, list[File]] = {}
    for file in self.files if self.path.is_dir() else ():
      if split := _parse_split(file.relative_to(self.path).parts[0]):
        splits.setdefault(split, []).append(file)
    return splits if "train" in splits and len(splits) > 1 else {"train": [*self.files]}

  def read(self, file: File) -> Iterable[str]:
    return read_chunks(file, self._encoding)


class GutenbergBooksV1(gutenberg.GutenbergBooks):
  """Reads the first book of each file, and compares books by header number only."""

  def find_files(self) -> list[Path]:
    return [file for file in list_files(self.path) if _BOOK_NAME.fullmatch(file.name)]

  def _parse_book(self, file: File) -> tuple[str, list[str]] | None:
    header = read_header(file)
    encoding = boilerplate.parse_declared_encoding(header)
    if not encoding or header.startswith(codecs.BOM_UTF8):
      encoding = "utf-8"
    text = "".join(read_chunks(file, encoding))
    start = boilerplate.START_MARKER.search(text)
    if not (start := start or boilerplate.SMALL_PRINT_END.search(text)):
      return None
    end = boilerplate.END_MARKER.search(text, start.end())
    paragraphs = gutenberg.split_paragraphs(text[start.end() : end and end.start()])
    if paragraphs and boilerplate.CREDIT.match(paragraphs[0]):
      del paragraphs[0]
    number = gutenberg.HEADER_NUMBER.search(text, 0, start.start())
    return number[1] if number else "\n".join(paragraphs), paragraphs

  def _deduplicate(self, books: Sequence[File]) -> list[File]:
    return list(books)

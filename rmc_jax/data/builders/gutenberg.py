"""Books as Project Gutenberg publishes them in plain text."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rmc_jax.data.boilerplate import (
  END_MARKER,
  SMALL_PRINT_END,
  START_MARKER,
  find_marker_lines,
  match_lines,
  remove_boilerplate,
)
from rmc_jax.data.builders.base import TextBuilder
from rmc_jax.data.decoding import require_words
from rmc_jax.data.files import File, expand_archives
from rmc_jax.data.formats import get_format, remove_compression_suffix
from rmc_jax.data.reading import decode_file
from rmc_jax.data.selection import list_input_files
from rmc_jax.errors import UsageError

_HELD_OUT_FRACTION = 0.006  # Of the books, for validation and again for testing.
_MIN_BOOK_COUNT = 3
_BOOK_NAME = re.compile(r".*\.txt(\.utf-?8)?", re.IGNORECASE | re.DOTALL)
HEADER_NUMBER = re.compile(r"\[e-?(?:book|text) *#(\d+)\]", re.IGNORECASE)
# Recent files have no header, and their start marker has the number as its title.
_MARKER_NUMBER = re.compile(r"gutenberg e-?book (\d+) *\*", re.IGNORECASE)
_HEADER_TITLE = re.compile(r"project gutenberg('s| e-?(book|text))", re.IGNORECASE)


def split_paragraphs(text: str) -> list[str]:
  """Returns each paragraph of `text` as one single-spaced line."""
  paragraphs = (" ".join(lines.split()) for lines in re.split(r"\n\s*\n", text))
  return list(filter(None, paragraphs))


def _is_book_name(name: str) -> bool:
  return bool(_BOOK_NAME.fullmatch(remove_compression_suffix(name)))


class GutenbergBooks(TextBuilder):
  """A directory or archive of Project Gutenberg books, without headers and licenses.

  Each paragraph is one line. Books are ordered and split by a hash of their number, so
  file names do not matter. Copies and editions of a book are read once.
  """

  def find_files(self) -> list[Path]:
    return [
      file
      for file in list_input_files(self.path)
      if _is_book_name(file.name) or get_format(file.name) in ("zip", "tar")
    ]

  def split_files(self) -> dict[str, list[File]]:
    files = expand_archives(self.files, self._temporary_directory)
    editions: dict[str, list[tuple[int, Path, File]]] = {}
    other_files = []
    for file in (file for file in files if _is_book_name(file.name)):
      if book := self._parse_book(file):
        identifier, paragraphs = book
        non_ascii_count = sum(not paragraph.isascii() for paragraph in paragraphs)
        key = hashlib.sha256(identifier.encode()).hexdigest()
        editions.setdefault(key, []).append((non_ascii_count, Path(str(file)), file))
      else:
        other_files.append(file)
    # The edition that has kept its accents is preferred.
    books = [max(editions[key])[-1] for key in sorted(editions)]
    self._log_skipped(other_files, "have no Project Gutenberg header")
    copies = [
      edition[-1] for group in editions.values() for edition in sorted(group)[:-1]
    ]
    self._log_skipped(copies, "have the number or text of another book")
    books = self._deduplicate(books)
    if len(books) < _MIN_BOOK_COUNT:
      raise UsageError(
        f"{self.path} is too short: it has {len(books)} Project Gutenberg book(s) as "
        f".txt that differ, and splitting by book requires {_MIN_BOOK_COUNT}. For "
        "other text, use experiments.lm_text"
      )
    count = max(1, round(len(books) * _HELD_OUT_FRACTION))
    return {
      "train": books[2 * count :],
      "valid": books[:count],
      "test": books[count : 2 * count],
    }

  def read(self, file: File) -> Iterator[str]:
    _, paragraphs = self._parse_book(file) or ("", [])
    yield "".join(f"{paragraph}\n" for paragraph in paragraphs)

  def _parse_book(self, file: File) -> tuple[str, list[str]] | None:
    """Returns a book's identifier and paragraphs, or None if `file` is not a book."""
    text = "".join(require_words(decode_file(file), file))
    lines = find_marker_lines(text)
    starts, small_prints, ends = (
      match_lines(pattern, text, lines)
      for pattern in (START_MARKER, SMALL_PRINT_END, END_MARKER)
    )
    marker = next(iter(starts + small_prints), None)
    if not marker and not ends:
      if _HEADER_TITLE.search(text, 0, 500):
        raise UsageError(f"{file} is truncated: its header does not end")
      return None
    if starts and not (ends and ends[-1].start() > starts[-1].start()):
      raise UsageError(f"{file} is truncated: it has no '*** END OF' line")
    if not (paragraphs := split_paragraphs("".join(remove_boilerplate([text])))):
      raise UsageError(f"{file} is empty: it has only a header and a license")
    number = marker and (
      HEADER_NUMBER.search(text, 0, marker.start()) or _MARKER_NUMBER.search(marker[0])
    )
    return number[1] if number else "\n".join(paragraphs), paragraphs

  def _deduplicate(self, books: Sequence[File]) -> list[File]:
    """Drops the content that books with different identifiers have in common."""
    copies, self._repeated_spans = self._find_repeats([books])
    self._log_skipped(sorted(copies, key=str), "repeat the content of other books")
    return [book for book in books if book not in copies]

"""Decoding a file into chunks of text."""

import codecs
import collections
import io
import json
from collections.abc import Iterable, Iterator

from rmc_jax.data.files import File, open_binary
from rmc_jax.errors import UsageError

_CHUNK_SIZE = 2**20  # Characters.
_HEADER_SIZE = 2**15  # Bytes.
_NULL_BYTE_ADVICE = (
  ". If it is UTF-16 without a byte-order mark, convert it to UTF-8. If it has "
  "stray null bytes, remove them, as with tr -d '\\000'"
)


def read_header(file: File) -> bytes:
  """Returns the first bytes of a file, decompressed."""
  with open_binary(file) as stream:
    return stream.read(_HEADER_SIZE)


def _is_utf8(file: File) -> bool:
  try:
    collections.deque(read_chunks(file), maxlen=0)
  except UsageError:
    return False
  return True


def select_encoding(file: File, header: bytes, configured_encoding: str) -> str:
  """Returns the encoding of `file`, whose first bytes are `header`.

  A byte-order mark takes precedence. `configured_encoding` applies only to files that
  are not valid UTF-8, because single-byte codecs would misread those without an error.
  """
  # Its other results are guesses from the positions of null bytes.
  if (encoding := json.detect_encoding(header)) in ("utf-8-sig", "utf-16", "utf-32"):
    return encoding
  _check_encoding(configured_encoding, file)
  # ISO-2022 text is 7-bit, and so always valid UTF-8.
  if codecs.lookup(configured_encoding).name.startswith(("utf-8", "iso2022")):
    return configured_encoding
  return "utf-8" if _is_utf8(file) else configured_encoding


def _check_encoding(encoding: str, file: File) -> None:
  try:
    "".encode(encoding)
  except LookupError:
    raise UsageError(
      f"{encoding!r}, specified for {file}, is not a text encoding"
    ) from None


def read_chunks(
  file: File, encoding: str = "utf-8", errors: str = "strict", advice: str = ""
) -> Iterator[str]:
  """Yields a file's text in chunks of bounded size that end at word boundaries.

  Every line ends in "\\n", including the last, and there is no byte-order mark.

  Args:
    file: the file, which may be compressed.
    encoding: the codec.
    errors: the codec's error handler.
    advice: appended to the message if the file cannot be decoded.
  """
  _check_encoding(encoding, file)
  prefix = f"{file} is not {codecs.lookup(encoding).name} text"
  with open_binary(file) as stream, io.TextIOWrapper(stream, encoding, errors) as text:
    remainder, ends_with_newline = "", True
    try:
      # Only a leading U+FEFF is removed: WikiText has others as tokens.
      chunk = text.read(_CHUNK_SIZE).removeprefix("\ufeff")
      while chunk:
        if "\0" in chunk:
          raise UsageError(f"{prefix}: it contains null bytes{_NULL_BYTE_ADVICE}")
        chunk = remainder + chunk
        boundary = max(chunk.rfind("\n"), chunk.rfind(" ")) + 1 or len(chunk)
        remainder, ends_with_newline = chunk[boundary:], chunk.endswith("\n")
        yield chunk[:boundary]
        chunk = text.read(_CHUNK_SIZE)
    except UnicodeError as error:
      raise UsageError(f"{prefix}: {getattr(error, 'reason', error)}{advice}") from None
  if not ends_with_newline:
    yield remainder + "\n"


def iterate_lines(chunks: Iterable[str]) -> Iterator[str]:
  """Yields the lines, with their newlines, of chunks whose last line is terminated."""
  remainder = ""
  for chunk in chunks:
    *lines, remainder = (remainder + chunk).split("\n")
    yield from (f"{line}\n" for line in lines)


def require_words(chunks: Iterable[str], source: object) -> Iterator[str]:
  """Yields `chunks`, and raises at the end if they were all whitespace."""
  has_words = False
  for chunk in chunks:
    has_words = has_words or bool(chunk.strip())
    yield chunk
  if not has_words:
    raise UsageError(f"{source} is empty: it has no words")

"""Reading the text of a user's file, in any supported format."""

from collections.abc import Iterator

from rmc_jax.data import tables
from rmc_jax.data.boilerplate import parse_declared_encoding, remove_boilerplate
from rmc_jax.data.decoding import (
  iterate_lines,
  read_chunks,
  read_header,
  select_encoding,
)
from rmc_jax.data.files import File
from rmc_jax.data.formats import describe_unsupported_format, get_format
from rmc_jax.errors import UsageError

_ENCODING_ADVICE = (
  ". If it is text, convert it to UTF-8, or for training specify its encoding, as in "
  "--config.data.encoding=cp1252"
)
_UTF16_ADVICE = _ENCODING_ADVICE.replace("cp1252", "utf-16-le")


def decode_file(file: File, encoding: str = "utf-8") -> Iterator[str]:
  """Returns the chunks of a text file. `encoding` applies if it is not Unicode."""
  header = read_header(file)
  if problem := describe_unsupported_format(file.name, header):
    raise UsageError(f"{file} {problem}")
  if b"gutenberg" in header.lower():
    declared_encoding = parse_declared_encoding(header)
    if encoding == "utf-8" and declared_encoding:
      encoding = declared_encoding
  encoding = select_encoding(file, header, encoding)
  return read_chunks(
    file, encoding, advice=_UTF16_ADVICE if b"\0" in header else _ENCODING_ADVICE
  )


def _clean_row(row: str) -> str:
  row = row.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
  if "\n" not in row.rstrip("\n"):
    return row
  return "".join(remove_boilerplate([row.removesuffix("\n") + "\n"]))


def read_text(
  file: File, encoding: str = "utf-8", text_column: str = "text"
) -> Iterator[str]:
  """Returns a file's text in chunks, without Project Gutenberg's boilerplate.

  Args:
    file: plain text, JSON Lines, CSV or Parquet, optionally compressed.
    encoding: applies if the file has no byte-order mark and is not valid UTF-8.
    text_column: the column to read from a table. Each row ends with a newline.
  """
  match get_format(file.name):
    case "parquet":
      rows = tables.read_parquet_column(file, text_column)
    case "jsonl":
      lines = iterate_lines(decode_file(file, encoding))
      rows = tables.read_jsonl_column(file, lines, text_column)
    case "csv":
      lines = iterate_lines(decode_file(file, encoding))
      rows = tables.read_csv_column(file, lines, text_column)
    case _:
      return remove_boilerplate(decode_file(file, encoding))
  # A book can be one row, or one row per line.
  return remove_boilerplate(tables.join_rows(map(_clean_row, rows)))

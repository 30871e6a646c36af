"""Reading the text column of JSON Lines, CSV and Parquet files."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

import pyarrow
import pyarrow.parquet

from rmc_jax.data.files import File, open_binary
from rmc_jax.errors import UsageError

_BATCH_SIZE = 256  # Rows.
_DELIMITERS = ",;\t|"
_MAX_PREAMBLE_LINES = 20  # Titles or comments above a CSV header.


def find_column(names: Sequence[str], column: str) -> int | None:
  """Returns the index of `column`, preferring an exact to a case-insensitive match."""
  if column in names:
    return names.index(column)
  normalized_names = [name.strip().casefold() for name in names]
  normalized = column.strip().casefold()
  return normalized_names.index(normalized) if normalized in normalized_names else None


def _create_column_error(source: object, column: str, names: object) -> UsageError:
  return UsageError(
    f"{source} has no column {column!r}, only {str(names)[:200]}. Select the text "
    "column with --config.data.text_column=NAME"
  )


def _require_string(value: object, source: object, column: str) -> str:
  """Returns a cell's text. Null is the empty string."""
  if value is not None and not isinstance(value, str):
    raise UsageError(
      f"{source}: column {column!r} must hold strings, got {type(value).__name__}"
    )
  return value or ""


def read_jsonl_column(file: File, lines: Iterable[str], column: str) -> Iterator[str]:
  """Yields the value of `column` in each JSON object of `lines`."""
  advice = f"Write one object per line, as in {json.dumps({column: '...'})}"
  for line_number, line in enumerate(lines, 1):
    if line.isspace():
      continue
    source = f"{file}, line {line_number},"
    try:
      record = json.loads(line)
    except ValueError as error:
      cause = getattr(error, "msg", error)
      raise UsageError(f"{source} is not valid JSON Lines: {cause}. {advice}") from None
    if not isinstance(record, dict):
      raise UsageError(f"{source} is not a JSON object. {advice}")
    if (index := find_column(keys := list(record), column)) is None:
      raise _create_column_error(source, column, keys)
    text = _require_string(record[keys[index]], source[:-1], column)
    # JSON can escape an unpaired surrogate, which no encoding can store.
    yield text if text.isascii() else text.encode(errors="replace").decode()


def find_csv_header(lines: Iterator[str], column: str) -> tuple[int, str, list[str]]:
  """Consumes `lines` up to the header. Returns its line number, delimiter and fields.

  If no line has `column`, the line number is 0 and the fields are the first line's.
  """
  first_fields: list[str] = []
  for line_number, line in enumerate(itertools.islice(lines, _MAX_PREAMBLE_LINES), 1):
    for delimiter in _DELIMITERS:
      prefix = line[: csv.field_size_limit()]
      fields = next(csv.reader([prefix], delimiter=delimiter))
      if find_column(fields, column) is not None:
        return line_number, delimiter, fields
      first_fields = first_fields or fields
  return 0, "", first_fields


def _read_csv_batch(reader: Iterator[list[str]]) -> list[list[str]]:
  # The limit is process-wide, and its default is shorter than many documents.
  previous_limit = csv.field_size_limit(2**31 - 1)
  try:
    return list(itertools.islice(reader, _BATCH_SIZE))
  finally:
    csv.field_size_limit(previous_limit)


def read_csv_column(file: File, lines: Iterator[str], column: str) -> Iterator[str]:
  """Yields `column` of a table whose delimiter is the one that its header uses."""
  header_line_number, delimiter, header = find_csv_header(lines, column)
  if not header:
    return
  if (index := find_column(header, column)) is None:
    raise _create_column_error(file, column, header)
  if len(header) == 1 and ".tsv" in file.name.lower():
    delimiter = "\t"
  has_padding = any(name.startswith(" ") for name in header[1:])
  reader = csv.reader(
    lines, delimiter=delimiter, skipinitialspace=has_padding, strict=True
  )
  advice = "Quote each field that contains a delimiter or a quotation mark"
  rows = itertools.chain.from_iterable(iter(lambda: _read_csv_batch(reader), []))
  try:
    for row_number, row in enumerate(rows, 1):
      if len(row) != 1 or len(header) != 1:  # Otherwise "" is a blank line of the text.
        if not "".join(row).strip():
          continue
        if len(row) <= index or any(row[len(header) :]):
          raise UsageError(
            f"{file} is not valid CSV: row {row_number} has {len(row)} field(s), but "
            f"the header has {len(header)}. {advice}"
          )
      yield row[index]
  except csv.Error as error:
    line_number = header_line_number + reader.line_num
    raise UsageError(
      f"{file} is not valid CSV at line {line_number}: {error}. {advice}"
    ) from None


def read_parquet_column(file: File, column: str) -> Iterator[str]:
  """Yields `column` of a Parquet file."""
  try:
    with open_binary(file) as stream:
      table = pyarrow.parquet.ParquetFile(stream)
      names = table.schema_arrow.names
      if (index := find_column(names, column)) is None:
        raise _create_column_error(file, column, names)
      for batch in table.iter_batches(8 * _BATCH_SIZE, columns=[names[index]]):
        for value in batch[0].to_pylist():
          yield _require_string(value, file, column)
  except pyarrow.ArrowException as error:
    cause = str(error).splitlines()[0]
    raise UsageError(f"{file} is truncated or corrupt: {cause}") from None


def join_rows(rows: Iterable[str], min_chunk_size: int = 2**18) -> Iterator[str]:
  """Yields chunks of text in which every row ends with a newline."""
  buffer, size = [], 0
  for row in rows:
    buffer.append(row.removesuffix("\n"))
    size += len(row) + 1
    if size >= min_chunk_size:
      yield "\n".join(buffer) + "\n"
      buffer, size = [], 0
  if buffer:
    yield "\n".join(buffer) + "\n"

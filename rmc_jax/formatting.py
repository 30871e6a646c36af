"""Metrics and tables as text."""

import re
from collections.abc import Iterable, Sequence

from rmc_jax.typing import Metrics


def format_value(value: object) -> str:
  """Formats a value or a list, with five significant digits for each float."""
  if isinstance(value, list):
    return f"[{' '.join(map(format_value, value))}]"
  return f"{value:.5g}" if isinstance(value, float) else str(value)


def format_metrics(metrics: Metrics) -> str:
  """Formats names and values on one line."""
  return ", ".join(f"{name} {format_value(value)}" for name, value in metrics.items())


def escape_markdown(text: str) -> str:
  """Escapes the characters that are markup inside a table cell."""
  return re.sub(r"[\\|<*`[]", r"\\\g<0>", text)


def format_markdown_table(rows: Iterable[Sequence[str]], *, align: bool = False) -> str:
  """Returns a Markdown table that ends with a newline.

  Args:
    rows: the header and then the body. Each cell is Markdown.
    align: whether to pad each column to one width, for reading on a terminal.
  """
  header, *body = rows
  columns = zip(header, *body, strict=True)
  widths = [max(3, *map(len, column)) if align else 0 for column in columns]
  separator = ["-" * max(3, width) for width in widths]
  padded = (
    map(str.ljust, row, widths, strict=True) for row in (header, separator, *body)
  )
  return "".join(f"| {' | '.join(row)} |\n" for row in padded)

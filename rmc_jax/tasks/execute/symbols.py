"""The characters of programs and answers, and their token IDs."""

from collections.abc import Iterable

import numpy as np

CHARACTERS = "0123456789+-*=<>()[]xifelsor"  # A digit is its own ID.
PAD, START, END, COUNT = range(len(CHARACTERS), len(CHARACTERS) + 4)


def encode(text: str, length: int = 0) -> np.ndarray:
  """Returns the symbols of `text`, padded to at least `length`."""
  symbols = [*map(CHARACTERS.index, text), *[PAD] * (length - len(text))]
  return np.array(symbols, np.int32)


def decode(symbols: Iterable[int]) -> str:
  """Returns the text before the first special symbol."""
  return "".join((CHARACTERS + "\n" * 3)[symbol] for symbol in symbols).split("\n")[0]

"""The words and answers that a bAbI model knows."""

import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Self

import numpy as np
from etils import epath

from rmc_jax.errors import UsageError
from rmc_jax.tasks.babi.files import Line

VOCABULARY_FILE = "vocabulary.json"
PADDING = 0


def split_words(text: str) -> list[str]:
  """Returns the lowercase words of `text`. A question mark counts as one."""
  return re.findall(r"\w+|\?", unicodedata.normalize("NFKC", text).lower())


@dataclasses.dataclass(frozen=True)
class Vocabulary:
  """The words, classes and line length of the training stories.

  Attributes:
    words: token `n + 1` is `words[n]`, and token 0 is padding.
    answers: the classes. An answer of several words, such as "n,w", is one class.
    max_words: the length of the longest line.
    task_numbers: the tasks.
  """

  words: list[str]
  answers: list[str]
  max_words: int
  task_numbers: list[int]

  @classmethod
  def from_lines(cls, lines: set[Line], task_numbers: Iterable[int]) -> Self:
    sentences = [split_words(line.text) for line in lines]
    return cls(
      sorted({word for sentence in sentences for word in sentence}),
      sorted({line.answer for line in lines} - {""}),
      max(map(len, sentences)),
      list(task_numbers),
    )

  @classmethod
  def read(cls, directory: epath.PathLike) -> Self:
    file = epath.Path(directory) / VOCABULARY_FILE
    try:
      return cls(**json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
      raise UsageError(f"{file} is corrupt: {error}") from None

  def to_json(self) -> str:
    return json.dumps(dataclasses.asdict(self)) + "\n"

  def encode_lines(self, texts: Iterable[str]) -> np.ndarray:
    """Returns padded tokens [lines, max_words], or raises for an unknown word."""
    tokens = {word: index + 1 for index, word in enumerate(self.words)}
    rows = []
    for text in texts:
      words = split_words(text)
      if unknown := [word for word in words if word not in tokens]:
        raise UsageError(
          f"the word {unknown[0]!r} of {text!r} is not in the training stories, whose "
          f"words are: {' '.join(self.words)}"
        )
      if len(words) > self.max_words:
        raise UsageError(
          f"{text!r} has {len(words)} words; the limit is {self.max_words}, as in the "
          "training stories"
        )
      rows.append(
        [tokens[w] for w in words] + [PADDING] * (self.max_words - len(words))
      )
    return np.array(rows, np.int32).reshape(-1, self.max_words)

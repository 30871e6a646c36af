"""The mapping between words and token IDs."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from etils import epath

from rmc_jax.errors import UsageError

END, UNKNOWN = "<eos>", "<unk>"
_WORDS_FILE, _COUNTS_FILE = "vocabulary.txt", "word_counts.txt"


class Vocabulary:
  """A list of words, in which a word's index is its token ID.

  Attributes:
    words: the list.
    counts: how often each occurs in the training text.
    end: the token ID of `<eos>`.
    unknown: the token ID of `<unk>`.
  """

  def __init__(self, words: Iterable[str], counts: Iterable[int]) -> None:
    self.words, self.counts = tuple(words), np.fromiter(counts, np.int64)
    self._token_ids = {word: token for token, word in enumerate(self.words)}
    self.end, self.unknown = self._token_ids[END], self._token_ids[UNKNOWN]

  def __len__(self) -> int:
    return len(self.words)

  def __contains__(self, word: str) -> bool:
    return word in self._token_ids

  def encode(self, words: Iterable[str]) -> np.ndarray:
    """Returns the token IDs of `words`. Out-of-vocabulary words become `<unk>`."""
    return np.fromiter((self._token_ids.get(w, self.unknown) for w in words), np.int32)

  def files(self) -> Mapping[str, str]:
    """Returns the content of the files that `read` loads, by name."""
    columns = {_WORDS_FILE: self.words, _COUNTS_FILE: self.counts}
    return {name: "".join(f"{x}\n" for x in xs) for name, xs in columns.items()}

  @classmethod
  def read(cls, directory: epath.PathLike) -> Self:
    words, counts = (
      (epath.Path(directory) / name).read_text("utf-8-sig").split()
      for name in (_WORDS_FILE, _COUNTS_FILE)
    )
    if len(words) != len(counts):
      raise UsageError(
        f"{_WORDS_FILE} or {_COUNTS_FILE} in {directory} is corrupt: "
        f"{len(words)} words but {len(counts)} counts"
      )
    if not {END, UNKNOWN} <= set(words):
      raise UsageError(
        f"{_WORDS_FILE} in {directory} is corrupt: no {END} or no {UNKNOWN}"
      )
    return cls(words, map(int, counts))

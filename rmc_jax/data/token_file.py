"""Writing a vocabulary and a token file, in memory proportional to the vocabulary.

One pass over the text assigns provisional IDs in order of first occurrence. Two passes
over those IDs then count the training words and remap the IDs by frequency.
"""

import collections
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tqdm

from rmc_jax.data.corpus import INDEX_FILE, TOKEN_DTYPE, TOKEN_FILE
from rmc_jax.data.tokenizer import Tokenizer
from rmc_jax.data.vocabulary import END, UNKNOWN, Vocabulary
from rmc_jax.errors import UsageError

_BLOCK_SIZE = 2**22  # Tokens.
_HELD_OUT_FRACTION, _MAX_HELD_OUT_TOKENS, _MIN_TOKENS = 0.05, 250_000, 200


def _write_provisional_ids(
  documents: Mapping[str, Iterable[str]], tokenizer: Tokenizer, file: BinaryIO
) -> tuple[list[str], dict[str, range]]:
  """Writes provisional IDs. Returns the words by ID, and each split's range."""
  token_ids: dict[str, int] = collections.defaultdict(itertools.count(2).__next__)
  token_ids |= {END: 0, UNKNOWN: 1}
  splits, end = {}, 0
  with tqdm.tqdm(
    desc="preparing", unit=" tokens", unit_scale=True, disable=None
  ) as progress_bar:
    for split in sorted(documents, key=lambda split: (split != "train", split)):
      start = end
      for text in documents[split]:
        words = tokenizer.split(text)
        file.write(
          np.fromiter(map(token_ids.__getitem__, words), TOKEN_DTYPE, len(words))
        )
        end += len(words)
        progress_bar.update(len(words))
      splits[split] = range(start, end)
  return list(token_ids), splits


def _add_missing_splits(splits: dict[str, range], source: str) -> None:
  """Takes each missing held-out split from the end of the training text."""
  total = len(splits["train"])
  size = min(int(total * _HELD_OUT_FRACTION), _MAX_HELD_OUT_TOKENS)
  for split in ("test", "valid"):
    if split not in splits:
      if total < _MIN_TOKENS:
        raise UsageError(
          f"{source} is too short: it has {total} tokens, and splitting it into "
          f"training, validation and test text requires {_MIN_TOKENS}"
        )
      splits[split], splits["train"] = splits["train"][-size:], splits["train"][:-size]


def _read_blocks(file: BinaryIO, span: range) -> Iterator[np.ndarray]:
  """Yields the blocks of `span`, seeking back to the start of each."""
  for start in span[::_BLOCK_SIZE]:
    file.seek(start * TOKEN_DTYPE.itemsize)
    content = file.read(min(_BLOCK_SIZE, span.stop - start) * TOKEN_DTYPE.itemsize)
    file.seek(start * TOKEN_DTYPE.itemsize)
    yield np.frombuffer(content, TOKEN_DTYPE)


def _build_vocabulary(
  words: list[str], counts: np.ndarray, max_size: int, min_count: int
) -> Vocabulary:
  """Keeps `<eos>`, `<unk>` and the most frequent words. Ties keep their order."""
  candidates = 2 + np.argsort(-counts[2:], kind="stable")
  candidates = candidates[counts[candidates] >= min_count][
    : max_size - 2 if max_size else None
  ]
  kept_ids = np.sort(np.concatenate([[0, 1], candidates]))
  kept_counts = counts[kept_ids]
  kept_counts[1] += counts.sum() - kept_counts.sum()
  order = np.argsort(-kept_counts, kind="stable")
  return Vocabulary(
    (words[token_id] for token_id in kept_ids[order]), kept_counts[order]
  )


def write_corpus(
  directory: Path,
  documents: Mapping[str, Iterable[str]],
  tokenizer: Tokenizer,
  *,
  max_vocabulary: int,
  min_count: int,
  source: str,
) -> None:
  """Writes the files of `Corpus.open`. `source` names the text in errors."""
  with open(directory / TOKEN_FILE, "w+b") as file:
    words, splits = _write_provisional_ids(documents, tokenizer, file)
    _add_missing_splits(splits, source)
    counts = np.zeros(len(words), np.int64)
    for block in _read_blocks(file, splits["train"]):
      counts += np.bincount(block, minlength=len(words))
    vocabulary = _build_vocabulary(words, counts, max_vocabulary, min_count)
    if len(vocabulary) == 2:
      raise UsageError(
        f"no word occurs data.min_count={min_count} times in the training text of "
        f"{source}; lower data.min_count, or set data.tokens=characters"
      )
    word_list = "".join(f"{word}\n" for word in vocabulary.words).encode()
    digests = {"words": (len(vocabulary), hashlib.sha256(word_list))}
    final_ids = vocabulary.encode(words).astype(TOKEN_DTYPE)
    for split, span in sorted(splits.items()):
      digests[f"{split} tokens"] = len(span), (digest := hashlib.sha256())
      for block in _read_blocks(file, span):
        file.write(tokens := final_ids[block].tobytes())
        digest.update(tokens)
  index = {
    "splits": {split: (span.start, span.stop) for split, span in splits.items()},
    "facts": {k: f"{n}, sha256 {d.hexdigest()[:16]}" for k, (n, d) in digests.items()},
  }
  for name, text in {**vocabulary.files(), INDEX_FILE: json.dumps(index)}.items():
    (directory / name).write_bytes(text.encode())

"""A corpus as one array of token IDs per split."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from rmc_jax.data.vocabulary import END, UNKNOWN, Vocabulary

TOKEN_FILE, INDEX_FILE = "tokens.bin", "index.json"
TOKEN_DTYPE = np.dtype("<i4")


@dataclasses.dataclass(frozen=True)
class Corpus:
  """Tokens and their vocabulary.

  Attributes:
    vocabulary: the training text's words, most frequent first.
    tokens: token IDs by split.
    facts: sizes and digests, which do not depend on how the text was stored.
  """

  vocabulary: Vocabulary
  tokens: Mapping[str, np.ndarray]
  facts: Mapping[str, str]

  @classmethod
  def open(cls, directory: Path) -> Self:
    """Memory-maps the token file that `prepare` wrote."""
    index = json.loads((directory / INDEX_FILE).read_bytes())
    token_ids = np.memmap(directory / TOKEN_FILE, TOKEN_DTYPE, "r")
    tokens = {split: token_ids[slice(*span)] for split, span in index["splits"].items()}
    return cls(Vocabulary.read(directory), tokens, index["facts"])

  @classmethod
  def random(cls, size: int) -> Self:
    """Returns uniform random tokens of `size` words, for benchmarking a model."""
    rng, sizes = np.random.default_rng(0), {"train": 2**20, "valid": 1024, "test": 1024}
    tokens = {s: rng.integers(0, size, n, np.int32) for s, n in sizes.items()}
    counts = np.bincount(tokens["train"], minlength=size)
    words = [END, UNKNOWN, *map(str, range(2, size))]
    return cls(Vocabulary(words, counts), tokens, {"random words": str(size)})

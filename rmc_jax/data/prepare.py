"""Preparing a builder's corpus once for each state of its files."""

import dataclasses
import hashlib
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from rmc_jax.data.cache import create_once, get_cache_root
from rmc_jax.data.corpus import Corpus
from rmc_jax.data.token_file import write_corpus
from rmc_jax.data.tokenizer import Tokenizer
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_size

if TYPE_CHECKING:
  from rmc_jax.data.builders import TextBuilder

logger = logging.getLogger(__name__)
_CACHE_VERSION = 2  # Increment it when the same files and config give other tokens.
_MESSAGES_FILE = "messages.json"


def _hash_values(*values: object) -> str:
  return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _hash_file_metadata(files: list[Path]) -> str:
  """Hashes the files' metadata. ctime reveals an edit even if mtime was restored."""
  stats = ((str(file), file.stat()) for file in files)
  return _hash_values(
    _CACHE_VERSION, [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats]
  )


def prepare(
  builder: TextBuilder,
  tokenizer: Tokenizer,
  *,
  max_vocabulary: int = 0,
  min_count: int = 1,
  cache_dir: str = "",
) -> Corpus:
  """Returns the builder's documents as memory-mapped tokens, preparing them once.

  Args:
    builder: one of `rmc_jax.data.builders`.
    tokenizer: splits the text into tokens.
    max_vocabulary: the maximum size, including `<eos>` and `<unk>`; 0 is no limit.
    min_count: words that are rarer than this in the training text become `<unk>`.
    cache_dir: by default, in the user's cache directory.
  """
  check_size("data.max_vocabulary, unless it is 0,", max_vocabulary or 3, 3)
  check_size("data.min_count", min_count)
  limits = {"max_vocabulary": max_vocabulary, "min_count": min_count}
  config_hash = _hash_values(builder.identity(), dataclasses.astuple(tokenizer), limits)
  state = _hash_file_metadata(builder.files)
  directory = get_cache_root(cache_dir) / f"{builder.name}-{config_hash}" / state

  is_cached = True

  def write_files(staging_directory: Path) -> None:
    nonlocal is_cached
    is_cached = False
    documents = builder.documents()
    write_corpus(
      staging_directory, documents, tokenizer, source=str(builder.path), **limits
    )
    if _hash_file_metadata(builder.files) != state:
      raise UsageError(f"{builder.path} changed while it was read; try again")
    (staging_directory / _MESSAGES_FILE).write_text(json.dumps(builder.messages))
    logger.info("Prepared %s in %s.", builder.path, directory)

  corpus = Corpus.open(create_once(directory, write_files))
  if is_cached:  # Every run logs its split assignment.
    for level, message in json.loads((directory / _MESSAGES_FILE).read_bytes()):
      logger.log(level, "%s", message)
  return corpus

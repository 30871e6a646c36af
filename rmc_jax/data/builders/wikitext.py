"""WikiText-2 and WikiText-103 (Merity et al. 2016), in any distributed form."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rmc_jax.data.builders.base import TextBuilder
from rmc_jax.data.files import File, expand_archives, list_files
from rmc_jax.data.formats import get_format, remove_compression_suffix
from rmc_jax.data.reading import decode_file, read_text
from rmc_jax.data.splits import SPLITS
from rmc_jax.data.tables import join_rows, read_parquet_column
from rmc_jax.errors import UsageError

ADVICE = (
  "Put WikiText's wiki.train.tokens, wiki.valid.tokens and wiki.test.tokens (or "
  "train.txt, valid.txt and test.txt), its archive, or Hugging Face's .parquet files "
  "in a directory, and set --config.data.path=DIRECTORY"
)
_SPLIT = r"(train|valid|test)(?:ation)?"
_ORIGINAL_NAME = re.compile(r"wiki\.(train|valid|test)\.tokens(\.gz)?")
_SHARD_NAME = re.compile(rf"{_SPLIT}-(\d+)-of-(\d+)(-\w+)?\.parquet")
_ALTERNATIVE_NAME = re.compile(
  r"(?:wiki(?:text)?[-_.\d]*)?(train|val|test)(?:id|idation)?(?:\.tokens)?"
  r"(?:\.(?:txt|jsonl|csv|parquet))?",
  re.IGNORECASE,
)
_ARCHIVE_NAME = re.compile(r"wikitext(?!.*raw)", re.IGNORECASE)


def _is_archive(file: File) -> bool:
  return get_format(file.name) in ("zip", "tar")


def _has_alternative_name(file: File, split: str = "") -> bool:
  match = _ALTERNATIVE_NAME.fullmatch(remove_compression_suffix(file.name))
  return bool(match and (not split or split.startswith(match[1].lower())))


def _select_split(files: Sequence[File], split: str, source: Path) -> list[File]:
  """Returns the split's single file, or all of its Parquet shards."""
  for file in files:
    if (match := _ORIGINAL_NAME.fullmatch(file.name)) and match[1] == split:
      return [file]
  matches = ((_SHARD_NAME.fullmatch(file.name), file) for file in files)
  shards = {(int(m[2]), int(m[3])): f for m, f in matches if m and m[1] == split}
  if not shards:
    if alternatives := [file for file in files if _has_alternative_name(file, split)]:
      return alternatives[:1]
    raise UsageError(f"{source} has no wiki.{split}.tokens. {ADVICE}")
  count = max(count for _, count in shards)
  for index in range(count):
    if (index, count) not in shards:
      raise UsageError(
        f"{source} is missing the {split} shard {index:05}-of-{count:05}.parquet"
      )
  return [shards[index, count] for index in range(count)]


class Wikitext(TextBuilder):
  """Word-level WikiText: text files, tables or an archive, optionally compressed."""

  def find_files(self) -> list[Path]:
    if self.path.is_file():
      if not _is_archive(self.path):
        raise UsageError(f"{self.path} is neither a directory nor an archive. {ADVICE}")
      return [self.path]
    files = list_files(self.path)
    originals = [
      file
      for file in files
      if _ORIGINAL_NAME.fullmatch(file.name) or _SHARD_NAME.fullmatch(file.name)
    ]
    archives = [f for f in files if _is_archive(f) and _ARCHIVE_NAME.match(f.name)]
    # The original zip takes precedence over a repackaged copy.
    archives = [f for f in archives if get_format(f.name) == "zip"] or archives
    if archives and not originals:
      selected, locations = archives, set(archives)
    else:
      alternatives = list(filter(_has_alternative_name, files))
      locations = {file.parent for file in originals or alternatives}
      locations = locations & {self.path} or locations
      selected = sorted({f for f in originals + alternatives if f.parent in locations})
    if len(locations) > 1:
      names = " and ".join(map(str, sorted(locations)[:4]))
      raise UsageError(
        f"{self.path} has several corpora, {names}; set data.path to one"
      )
    return selected

  def split_files(self) -> dict[str, list[File]]:
    files = list(expand_archives(self.files, self._temporary_directory))
    return {split: _select_split(files, split, self.path) for split in SPLITS}

  def read(self, file: File) -> Iterator[str]:
    match get_format(file.name):
      case "text":
        return decode_file(file)
      case "parquet":
        return join_rows(read_parquet_column(file, "text"))
    return read_text(file)

"""Separating the text files of a directory from the files around them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from rmc_jax.data.files import File, list_files
from rmc_jax.data.formats import describe_unsupported_format, remove_compression_suffix
from rmc_jax.errors import UsageError

_METADATA_NAME = re.compile(
  r"(read[-_ ]?me|licen[cs]es?|copying|copyright|notice|change(log|s)|citation"
  r"|contributing|manifest|metadata|(md5|sha\d*|check)sums?|word_counts|vocab(ulary)?)"
  r"([-_.](en|mit|apache|gpl|bsd|cc|data|first)\b[\w.-]*)?"
  r"(\.(txt|md|markdown|rst|cff|bib|csv|tsv|jsonl?))?"
  r"|authors|dataset_infos?\.json|.*\.(md5|sha\d+)",
  re.IGNORECASE,
)
_BACKUP_NAME = re.compile(
  r".*\.(bak\d*|backup|old|orig|save|swp|tmp)|#.*#", re.IGNORECASE
)
_JSON_NAME = re.compile(r".*\.json", re.IGNORECASE)
_LOG_NAME = re.compile(r".*\.log|nohup\.out|slurm-.*\.out|sweep\.md", re.IGNORECASE)


def _is_run_config(file: Path) -> bool:
  try:
    record = json.loads(file.read_bytes())
  except ValueError:
    return False
  return isinstance(record, dict) and {"format", "task", "config"} <= set(record)


def list_input_files(path: Path) -> list[Path]:
  """Lists `path` without the files of runs, sweeps, exports and prepared corpora."""
  files = list_files(path)
  output_directories = {
    file.parent
    for file in files
    if (file.name == "config.json" and _is_run_config(file))
    or (file.name == "word_counts.txt" and file.with_name("vocabulary.txt").exists())
  } - {path}
  output_paths = output_directories | {
    file.with_name(name)
    for file in files
    if file.name in ("sweep.md", "comparison.md") and file.with_suffix(".html").exists()
    for name in (*(file.stem + suffix for suffix in (".md", ".html", ".json")), "logs")
  }
  if not path.is_dir() or not output_paths:
    return files
  return [file for file in files if output_paths.isdisjoint((file, *file.parents))]


def select_text_files[F: File](
  files: Sequence[F], root: Path
) -> tuple[list[F], dict[str, list[F]]]:
  """Returns the files to read, and the skipped files by reason.

  Documentation, logs, backups and .json files are read only if there is nothing else.

  Raises:
    UsageError: no file has a supported format.
  """
  if not files:
    raise UsageError(f"{root} is empty: it has no text files")
  unsupported = [file for file in files if describe_unsupported_format(file.name)]
  skipped = {"are not in a supported text format": unsupported}
  selected = [file for file in files if not describe_unsupported_format(file.name)]
  if unsupported and all(_METADATA_NAME.fullmatch(file.name) for file in selected):
    file = unsupported[0]
    raise UsageError(f"{file} {describe_unsupported_format(file.name)}")
  for reason, pattern in {
    "are documentation or metadata": _METADATA_NAME,
    "are logs": _LOG_NAME,
    "are backups": _BACKUP_NAME,
    "are JSON; to read one as JSON Lines, rename it to .jsonl": _JSON_NAME,
  }.items():
    groups: dict[bool, list[F]] = {False: [], True: []}
    for file in selected:
      groups[bool(pattern.fullmatch(remove_compression_suffix(file.name)))].append(file)
    if groups[False]:
      selected, skipped[reason] = groups[False], groups[True]
  return selected, skipped

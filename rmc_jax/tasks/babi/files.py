"""Reads the bAbI files, from their archive or a directory."""

import collections
import lzma
import re
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rmc_jax.errors import UsageError, format_path_hint

_FILE_NAME = re.compile(r"qa(\d+)_(?:.*_)?(train|valid|test)\.txt")
_PREFERRED_DIRECTORY = "en-10k"
_ARCHIVE_ERRORS = (
  shutil.ReadError,
  tarfile.TarError,
  zipfile.BadZipFile,
  lzma.LZMAError,
  zlib.error,
  EOFError,
)


class Line(NamedTuple):
  """A sentence, or a question with its answer. Supporting facts are never read."""

  text: str
  answer: str


type Story = list[Line]
type Stories = dict[int, list[Story]]  # By the task's number.


def read_splits(path: str, task_numbers: Sequence[int]) -> dict[str, Stories]:
  """Reads "train", "valid" and "test". "valid" is the last tenth of each training file.

  Args:
    path: an archive or a directory with files such as `qa1_..._train.txt`.
    task_numbers: the tasks to read, or () for all that are there.
  """
  if not path:
    raise UsageError(
      "data.path is required: the bAbI archive (tasks_1-20_v1-2.tar.gz) or a directory"
    )
  source = Path(path).expanduser()
  if not source.exists():
    raise UsageError(f"data.path={path} does not exist{format_path_hint(source)}")
  if source.is_dir():
    return _read_directory(source, path, task_numbers)
  with tempfile.TemporaryDirectory() as directory:
    try:
      shutil.unpack_archive(source, directory)
    except _ARCHIVE_ERRORS as error:
      raise UsageError(
        f"data.path={path} is not a directory or an intact tar or zip archive: {error}"
      ) from None
    return _read_directory(Path(directory), path, task_numbers)


def _find_files(root: Path, path: str) -> dict[tuple[int, str], Path]:
  """Returns the files of one directory, by task number and split."""
  by_directory: dict[Path, dict[tuple[int, str], Path]] = collections.defaultdict(dict)
  for file in sorted(root.rglob("qa*.txt")):
    if match := _FILE_NAME.fullmatch(file.name):
      other = by_directory[file.parent].setdefault((int(match[1]), match[2]), file)
      if other != file:
        raise UsageError(f"{other.name} and {file.name} in {path} are the same task")
  if not by_directory:
    raise UsageError(f"data.path={path} has no bAbI files, such as qa1_NAME_train.txt")
  preferred = [key for key in by_directory if key.name == _PREFERRED_DIRECTORY]
  directories = preferred or list(by_directory)
  if len(directories) > 1:
    names = ", ".join(str(directory.relative_to(root)) for directory in directories)
    raise UsageError(f"data.path={path} has several bAbI sets; name one of {names}")
  return by_directory[directories[0]]


def _read_directory(
  root: Path, path: str, task_numbers: Sequence[int]
) -> dict[str, Stories]:
  files = _find_files(root, path)
  splits: dict[str, Stories] = {"train": {}, "valid": {}, "test": {}}
  for number in sorted(set(task_numbers or (number for number, _ in files))):
    for split in ("train", "test"):
      if (number, split) not in files:
        raise UsageError(f"data.path={path} has no {split} file of task {number}")
    stories = read_stories(files[number, "train"])
    if (number, "valid") in files:  # The `en-valid` sets have already split it off.
      stories += read_stories(files[number, "valid"])
    if len(stories) < 2:
      raise UsageError(f"{files[number, 'train'].name} needs at least 2 stories")
    valid_count = max(1, len(stories) // 10)
    splits["train"][number] = stories[:-valid_count]
    splits["valid"][number] = stories[-valid_count:]
    splits["test"][number] = read_stories(files[number, "test"])
  return splits


def read_stories(file: Path) -> list[Story]:
  """Parses lines of the form `ID text` and `ID question<tab>answer<tab>facts`."""
  try:
    rows = unicodedata.normalize("NFKC", file.read_text("utf-8-sig")).splitlines()
  except UnicodeDecodeError as error:
    raise UsageError(f"{file.name} is not UTF-8: {error}") from None
  stories: list[Story] = []
  lines: dict[str, Line] = {}  # Most lines occur many times.
  for row_number, row in enumerate(rows, 1):
    index, _, content = row.strip().partition(" ")
    if not index:
      continue
    if index == "1":
      stories.append([])
    expected_index = len(stories[-1]) + 1 if stories else 1
    if content not in lines:
      text, answer, *_ = *content.split("\t"), ""
      lines[content] = Line(text.strip(), answer.strip().lower())
    line = lines[content]
    if index != str(expected_index) or ("?" in line.text) != bool(line.answer):
      raise UsageError(
        f"{file.name}, line {row_number}: expected '{expected_index} SENTENCE' or "
        f"'{expected_index} QUESTION?<tab>ANSWER', got {row[:80]!r}"
      )
    stories[-1].append(line)
  if not any(line.answer for line in lines.values()):
    raise UsageError(f"{file.name} has no questions")
  return stories

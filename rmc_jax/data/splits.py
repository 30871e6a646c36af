"""Assigning files to the training, validation and test splits."""

import collections
import dataclasses
import fnmatch
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rmc_jax.data.files import File, format_file_list, get_relative_name
from rmc_jax.data.formats import remove_format_suffixes
from rmc_jax.errors import UsageError

SPLITS = ("train", "valid", "test")
_GENERIC = r"(?:data(?:set)?s?|sets?|texts?|corpus|splits?|files?|parts?|shards?)"
_KEYWORD = re.compile(
  r"(?:(?P<train>train(?:ing)?|trn)"
  r"|(?P<valid>val(?:id(?:ation|ate)?)?|dev(?:el(?:opment)?)?|eval(?:uation)?)"
  rf"|(?P<test>test(?:ing|s)?|tst|h[eo]ldout)){_GENERIC}?$"
)
_TITLE_WORDS = frozenset(
  {"a", "an", "and", "at", "in", "of", "on", "the", "to", "with"}
)
_ADVICE = (
  "Assign them with glob patterns relative to data.path, as in "
  "--config.data.train_files='{train}' --config.data.valid_files='{valid}' "
  "--config.data.test_files='{test}'. To hold out the end of the text instead, set "
  "only --config.data.train_files='*'"
)


@dataclasses.dataclass(frozen=True)
class _Label:
  """What a path says about its file.

  Attributes:
    split: the split that it names.
    corpus: its other words, which the splits of one corpus have in common.
    is_weak: whether the keyword could be part of a title or of a longer word.
  """

  split: str
  corpus: tuple[str, ...]
  is_weak: bool = False


def _split_words(component: str) -> list[str]:
  stem = re.sub(r"\d+-of-\d+(-\w+)?", "", remove_format_suffixes(component))
  stem = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower()
  stem = re.sub(r"(h[eo]ld)[-_ ]out", r"\1out", stem)
  words = re.findall(r"[^\W\d_]+|\d+", stem)
  return [word for word in words if not re.fullmatch(_GENERIC, word)]


def _parse_labels(components: Sequence[str]) -> list[_Label]:
  """Returns a label for each keyword in a path, from the outermost to the innermost."""
  labels: list[_Label] = []
  weak_labels: list[_Label] = []
  outer_words: list[str] = []
  for depth, component in enumerate(components, 1):
    words = _split_words(component)
    matches = [(i, m) for i, word in enumerate(words) if (m := _KEYWORD.search(word))]
    named_splits = {match.lastgroup for _, match in matches if not match.start()}
    # A directory such as train_test_split names no split.
    for index, match in (
      matches if len(named_splits) < 2 or depth == len(components) else ()
    ):
      prefix = words[index][: match.start()]
      # Numbers after the keyword are shard indices.
      suffix = [word for word in words[index + 1 :] if not word.isdecimal()]
      other_words = (*outer_words, *words[:index], prefix, *suffix)
      corpus = tuple(w for w in other_words if w and not _KEYWORD.match(w))
      is_weak = bool(prefix) or not _TITLE_WORDS.isdisjoint(words)
      label = _Label(str(match.lastgroup), corpus, is_weak)
      (weak_labels if is_weak else labels).append(label)
    outer_words += words
  return labels or weak_labels[:1]


def _create_ambiguity_error(
  root: Path, cause: str, files: Sequence[File], labels: Mapping[File, _Label]
) -> UsageError:
  examples = {split: f"{split}*" for split in SPLITS}
  for file, label in sorted(labels.items(), key=lambda item: -len(str(item[0]))):
    examples[label.split] = get_relative_name(file, root)
  return UsageError(
    f"the splits of {root} are ambiguous, because {cause}: "
    f"{format_file_list(files, root)}. {_ADVICE.format(**examples)}"
  )


def _group_by_corpus(labels: Mapping[File, _Label]) -> dict[tuple[str, ...], set[str]]:
  """Returns the splits of each corpus that has more than one."""
  splits = collections.defaultdict(set)
  for label in labels.values():
    splits[label.corpus].add(label.split)
  return {corpus: names for corpus, names in splits.items() if len(names) > 1}


def _are_copies(labels: Mapping[File, _Label], corpora: Sequence[object]) -> bool:
  """Returns whether corpora are identical, as an archive and its extraction are."""
  contents: dict[object, set[tuple[str, bytes]]] = {corpus: set() for corpus in corpora}
  for file, label in labels.items():
    if label.corpus in contents:
      with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
      contents[label.corpus].add((label.split, digest))
  return len(set(map(frozenset, contents.values()))) == 1


def infer_splits(files: Sequence[File], root: Path) -> dict[str, list[File]]:
  """Assigns files to splits by the keywords in their paths, at any depth.

  If no path names a held-out split, every file is training text. Otherwise files that
  name no split are omitted, unless they are the only candidates for training.

  Raises:
    UsageError: the paths allow more than one assignment.
  """
  if len(files) == 1:
    return {"train": list(files)}
  common_parent = os.path.commonpath([str(file) for file in files])
  paths = {file: Path(str(file)).relative_to(common_parent).parts for file in files}
  candidates = {file: _parse_labels(path) for file, path in paths.items()}
  labels = {file: parsed[0] for file, parsed in candidates.items() if parsed}
  corpora = _group_by_corpus(labels)
  titles = {
    file: label
    for file, label in labels.items()
    if label.is_weak and label.corpus not in corpora
  }
  labels = {file: label for file, label in labels.items() if file not in titles}
  named_splits = {label.split for label in labels.values()}
  if any(label.corpus in ((), *corpora) for label in labels.values()) and (
    suspects := [file for file in titles if titles[file].split not in named_splits]
  ):
    cause = "these files may or may not be named for a split"
    raise _create_ambiguity_error(root, cause, suspects, titles | labels)
  for file, label in labels.items():
    # test/train.txt is held out either way, but train/test.txt could leak.
    if label.split == "train" and any(
      other.split != "train" and other.corpus in ((), label.corpus)
      for other in candidates[file]
    ):
      raise _create_ambiguity_error(root, "a path names two splits", [file], labels)
  unlabeled = [file for file in files if file not in labels]
  splits = {
    split: members
    for split in SPLITS
    if (members := [file for file in labels if labels[file].split == split])
  }
  if splits.keys() <= {"train"} or (len(splits) == 1 and not unlabeled):
    return {"train": list(files)}
  if len(corpora) > 1 and not _are_copies(labels, list(corpora)):
    raise _create_ambiguity_error(root, "it has several corpora", list(labels), labels)
  # An explicit name has no other words, or only those of an unlabeled file.
  explicit_names = {()} | {
    tuple(word for component in paths[file] for word in _split_words(component))
    for file in unlabeled
  }
  is_explicit = all(
    label.corpus in explicit_names or label.corpus in corpora
    for label in labels.values()
    if label.split != "train"
  )
  if not is_explicit and len(unlabeled) > (len(labels) if "train" in splits else 0):
    cause = "only some files are named for a split"
    raise _create_ambiguity_error(root, cause, [*labels, *unlabeled], labels)
  if "train" not in splits:
    if not unlabeled:
      raise _create_ambiguity_error(
        root, "no file is named for training", files, labels
      )
    splits = {"train": unlabeled} | splits
  return splits


def match_splits(
  files: Sequence[File], root: Path, patterns: Mapping[str, str]
) -> dict[str, list[File]]:
  """Assigns files by each split's comma-separated glob patterns.

  Test patterns take precedence over validation patterns, and those over training
  patterns. Without a training pattern, all remaining files are training text.
  """
  remaining = {get_relative_name(file, root): file for file in files}
  splits = {}
  for split in reversed(SPLITS):
    if not (value := patterns[split] or ("*" if split == "train" else "")):
      continue
    globs = [value, *(glob.strip().removeprefix("./") for glob in value.split(","))]
    globs += [f"{glob.rstrip('/')}/*" for glob in globs]  # A directory's files.
    names = [
      name
      for name in remaining
      if name in globs or any(fnmatch.fnmatchcase(name, glob) for glob in globs)
    ]
    if not names:
      raise UsageError(
        f"data.{split}_files={value!r} matches no unassigned file of {root}, which has "
        f"{format_file_list(files, root)}"
      )
    splits[split] = [remaining.pop(name) for name in names]
  return dict(reversed(splits.items()))

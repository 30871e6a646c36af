"""Expected errors, which the command line prints as one line, and their hints."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class UsageError(ValueError):
  """An argument, a config value, a file or a directory is invalid."""


class TrainingError(RuntimeError):
  """Training cannot continue."""


class Interrupted(SystemExit):
  """A signal stopped a run, which saved its state first.

  As a `SystemExit` it ends a script without a traceback, with status 128 + signal.
  """

  def __init__(self, signal_number: int) -> None:
    super().__init__(128 + signal_number)


def find_closest_match(name: str, choices: Iterable[str]) -> str:
  """Returns the element of `choices` that is most similar to `name`."""
  choices = sorted(choices)
  suffix_matches = [choice for choice in choices if choice.endswith(f".{name}")]
  return (suffix_matches or difflib.get_close_matches(name, choices, 1, 0))[0]


def format_path_hint(missing: Path) -> str:
  """Returns a suffix for an error message that suggests a similar existing path."""
  while not missing.parent.exists() and missing.parent != missing:
    missing = missing.parent
  names = [other.name for other in missing.parent.glob("*")]
  matches = difflib.get_close_matches(missing.name, names, 1, 0.5)
  return f" (did you mean {missing.with_name(matches[0])}?)" if matches else ""

"""The trained models that ship with the package."""

import os
from pathlib import Path

from etils import epath

from rmc_jax.validation import check_choice

PRETRAINED_ROOT = Path(__file__).parents[1] / "pretrained"
_PREFIX = "pretrained:"


def list_pretrained_models() -> list[str]:
  return sorted(path.name for path in PRETRAINED_ROOT.iterdir() if path.is_dir())


def is_pretrained(workdir: epath.PathLike) -> bool:
  """Returns whether `workdir` has the form "pretrained:NAME"."""
  return os.fspath(workdir).startswith(_PREFIX)


def resolve_pretrained(workdir: epath.PathLike) -> epath.PathLike:
  """Returns the directory of "pretrained:NAME", and any other `workdir` unchanged."""
  if not is_pretrained(workdir):
    return workdir
  name = os.fspath(workdir).removeprefix(_PREFIX)
  check_choice(f"NAME in {_PREFIX}NAME", name, list_pretrained_models())
  return PRETRAINED_ROOT / name

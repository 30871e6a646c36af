"""`--config.key=value` flags.

ml_collections' own flags depend on their order, reject `1e5` for an integer, and
raise a traceback for a misspelled key.
"""

import ast
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from rmc_jax.config.keys import flatten_config
from rmc_jax.errors import UsageError, find_closest_match

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def _parse_value(key: str, text: str, default: Any) -> Any:
  """Parses `text` as a value of the type of `default`."""
  try:
    if isinstance(default, str):
      return text
    if isinstance(default, bool):
      return _BOOLEANS[text.lower()]
    if isinstance(default, float):
      return float(text)
    if isinstance(default, int):
      if not float(text).is_integer():
        raise ValueError(text)
      return int(float(text))
    value = ast.literal_eval(text)
    if isinstance(default, tuple):
      return tuple(value) if isinstance(value, tuple | list) else (value,)
    return value
  except KeyError, ValueError, SyntaxError:
    type_name = type(default).__name__
    raise UsageError(f"{key} takes a value of type {type_name}, got {text!r}") from None


def apply_overrides(config: ConfigDict, flags: Sequence[str]) -> dict[str, Any]:
  """Applies `flags` to `config` in place, and returns the values that changed."""
  before = flatten_config(config.to_dict())
  values, remaining = {}, list(flags)
  while remaining:
    flag, equals, text = remaining.pop(0).partition("=")
    prefix, _, key = flag.partition(".")
    if prefix not in ("--config", "--noconfig"):
      raise UsageError(f"unexpected argument {flag!r}; write --config.KEY=VALUE")
    if key not in before:
      raise UsageError(
        f"unknown config key {key!r}; did you mean {find_closest_match(key, before)!r}?"
      )
    if not equals and remaining and not remaining[0].startswith("--"):
      text = remaining.pop(0)
    elif not equals and isinstance(before[key], bool):
      text = str(prefix == "--config")
    elif not equals:
      raise UsageError(f"{flag} needs a value")
    values[key] = _parse_value(key, text, before[key])
  config.update_from_flattened_dict(values)
  return {key: value for key, value in sorted(values.items()) if value != before[key]}


def get_flag_keys(flags: Sequence[str]) -> set[str]:
  """Returns the dotted keys that valid `flags` set, even to their current values."""
  names = (flag.partition("=")[0] for flag in flags if flag.startswith("--"))
  return {name.partition(".")[2] for name in names}

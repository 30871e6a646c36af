"""Checks on the trainer's config keys, and on configs that are read from a file."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.base import base_config
from rmc_jax.config.keys import flatten_config
from rmc_jax.config.limits import check_sizes
from rmc_jax.config.optimizer import OptimizerConfig
from rmc_jax.config.records import from_stored_config
from rmc_jax.errors import UsageError, find_closest_match
from rmc_jax.typing import JsonDict
from rmc_jax.validation import check_size

# The types that a value may have when it is read back, by the type of its default.
_JSON_TYPES: dict[type, tuple[type, ...]] = {
  bool: (bool,),
  int: (int,),
  float: (float, int),
  str: (str,),
  tuple: (tuple,),
}


def check_config(config: ConfigDict) -> None:
  """Raises a UsageError if a key of `base_config` is missing or out of range."""
  values, base_keys = (
    flatten_config(config.to_dict()),
    flatten_config(base_config().to_dict()).keys(),
  )
  if missing := base_keys - values.keys():
    raise UsageError(
      f"the config lacks {', '.join(sorted(missing))}; start from train.base_config()"
    )
  for key in sorted(values.keys() - base_keys):
    if key.startswith(("optimizer.", "sharding.")):
      raise UsageError(
        f"unknown key {key!r}; did you mean {find_closest_match(key, base_keys)!r}?"
      )
  for name in ("seed", "num_steps", "profile_step"):
    check_size(name, config[name], 0, 2**31 - 1)
  for name in ("log_every", "eval_every", "checkpoint_every"):
    check_size(name, config[name])
  for name in ("batch_size", "keep_checkpoints", "steps_per_dispatch"):
    check_size(name, config[name])
  check_size("sharding.accumulate", config.sharding.accumulate)
  check_sizes(values)
  OptimizerConfig(**config.optimizer)


def check_types(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
  """Raises a UsageError if a flattened config's value is not of its default's type."""
  for key in sorted(values.keys() & defaults.keys()):
    value, default = values[key], defaults[key]
    expected = _JSON_TYPES.get(type(default))
    if expected and value is not None and not isinstance(value, expected):
      raise UsageError(f"{key} must be of type {type(default).__name__}, got {value!r}")


def check_stored_config(
  stored: JsonDict, file: epath.Path, defaults: Mapping[str, Any] | None = None
) -> None:
  """Raises a UsageError that names `file` if the config read from it is invalid.

  Args:
    stored: the "config" entry of `file`.
    file: a config.json.
    defaults: the flattened config of the experiment, if it is known.
  """
  try:
    config = from_stored_config(stored)
    values = flatten_config(config.to_dict())
    check_types(values, flatten_config(base_config().to_dict()))
    check_types(values, defaults or {})
    check_config(config)
  except (ValueError, RecursionError) as error:
    raise UsageError(f"{file} is malformed: {error}") from None


@contextlib.contextmanager
def report_invalid_config(config_file: epath.PathLike) -> Iterator[None]:
  """Turns errors in building a task into a UsageError that names its config file."""
  try:
    yield
  except UsageError:
    raise
  except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
    detail = f"{type(error).__name__}: {error}".partition("\n")[0]
    raise UsageError(
      f"{config_file} has a missing or invalid key ({detail})"
    ) from error

"""Dotted config keys."""

from collections.abc import Mapping
from typing import Any

from flax import traverse_util

from rmc_jax.cells.registry import CELLS


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
  """Returns the values of a nested config by dotted key."""
  return traverse_util.flatten_dict(dict(config), sep=".")


def is_unused_key(key: str, values: Mapping[str, Any]) -> bool:
  """Returns whether `key` configures a cell other than `values["model.core"]`."""
  selected = values.get("model.core")
  return selected is not None and any(
    key.split(".")[:2] == ["model", name] for name in CELLS if name != selected
  )


def select_used_values(config: Mapping[str, Any]) -> dict[str, Any]:
  """Flattens a nested config, without the keys of the cells that it does not use."""
  values = flatten_config(config)
  return {key: value for key, value in values.items() if not is_unused_key(key, values)}


def is_under(key: str, prefixes: tuple[str, ...]) -> bool:
  """Returns whether `key` is one of `prefixes`, or is in a section of that name."""
  return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)

"""Defining presets: named changes to an experiment's config."""

from collections.abc import Mapping

from ml_collections import ConfigDict

from rmc_jax.config.schedules import link_schedule
from rmc_jax.errors import UsageError, find_closest_match


def schedule(steps: int, *, warmup: int, constant: int = 0) -> dict[str, object]:
  """Returns a preset's keys for `steps` updates with a decay until the last one.

  Args:
    steps: `num_steps`.
    warmup: the length of the linear warmup.
    constant: the number of steps at the peak learning rate.

  Example:
    >>> schedule(1000, warmup=100)["optimizer.decay_steps"]
    900
  """
  return {
    "num_steps": steps,
    "optimizer.warmup_steps": warmup,
    "optimizer.constant_steps": constant,
    "optimizer.decay_steps": steps - warmup - constant,
  }


def with_preset(
  config: ConfigDict, presets: Mapping[str, Mapping[str, object]], name: str
) -> ConfigDict:
  """Applies a preset's changes, given by dotted key, and locks `config`.

  If the preset's learning rate decays until its `num_steps`, the schedule keys follow
  later changes to `num_steps`, except for those that are assigned afterwards.

  Args:
    config: the default config, which is modified in place and returned.
    presets: for each preset's name, its values by dotted key.
    name: the preset to apply.

  Example:
    >>> from rmc_jax.config import base_config
    >>> with_preset(base_config(), {"smoke": {"num_steps": 5}}, "smoke").num_steps
    5
  """
  if name not in presets:
    raise UsageError(
      f"unknown preset {name!r}; did you mean {find_closest_match(name, presets)!r}? "
      f"The presets are {', '.join(presets)}"
    )
  config.lock().update_from_flattened_dict(presets[name])
  if "optimizer" in config:
    link_schedule(config)
  return config

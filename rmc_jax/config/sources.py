"""Resolves `--config` and the override flags into a run's config."""

import functools
import hashlib
import inspect
import json
import re
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.keys import flatten_config, is_unused_key
from rmc_jax.config.overrides import apply_overrides
from rmc_jax.config.records import from_stored_config, read_record
from rmc_jax.config.schedules import link_schedule
from rmc_jax.config.validation import check_stored_config
from rmc_jax.errors import UsageError, format_path_hint

DEFAULT_PRESET = "laptop"
GetConfig = Callable[..., ConfigDict]


def get_default_values(get_config: GetConfig) -> dict[str, object]:
  return flatten_config(get_config(DEFAULT_PRESET).to_dict())


def _compute_digest(values: Mapping[str, object]) -> str:
  return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def _resolve_source(source: str, get_config: GetConfig) -> tuple[GetConfig, str]:
  """Returns a factory for the config `source`, and a label for its directory."""
  match = re.fullmatch(r"(.*\.(?:py|json))(?::(\w*))?", source, re.DOTALL)
  if not match:
    return functools.partial(get_config, source), source
  file, preset = match[1], match[2] or DEFAULT_PRESET
  if not epath.Path(file).exists():
    raise UsageError(
      f"the config file {file} does not exist{format_path_hint(Path(file))}"
    )
  if file.endswith(".json"):
    stored_config = read_record(epath.Path(file))["config"]
    check_stored_config(stored_config, epath.Path(file), get_default_values(get_config))
    config = from_stored_config(stored_config)
    link_schedule(config)
    return lambda: config.lock(), f"replay-{_compute_digest(stored_config)}"
  if get_file_config := runpy.run_path(file).get("get_config"):
    return functools.partial(get_file_config, preset), preset
  raise UsageError(f"the config file {file} defines no get_config(preset)")


def resolve_config(
  source: str, flags: Sequence[str], get_config: GetConfig
) -> tuple[ConfigDict, str]:
  """Returns the config, and a label that includes a digest of any overrides."""
  make_config, name = _resolve_source(source, get_config)
  config = make_config()
  changes = apply_overrides(config, flags)
  if preset_arguments := {
    k: changes[k] for k in inspect.signature(make_config).parameters if k in changes
  }:
    config = make_config(**preset_arguments)
    changes = preset_arguments | apply_overrides(config, flags)
  values = flatten_config(config.to_dict())
  for key in sorted(get_default_values(get_config).keys() - values.keys()):
    if not is_unused_key(key, values):
      raise UsageError(
        f"config {source} is missing the key {key!r}, so it is incomplete or another "
        "experiment's"
      )
  return config, f"{name}-{_compute_digest(changes)}" if changes else name

"""The record in a run's config.json: its task, config, data and package versions."""

import importlib.metadata
import json
import platform
from collections.abc import Collection, Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.keys import flatten_config, is_under, select_used_values
from rmc_jax.config.migration import migrate_config
from rmc_jax.config.pretrained import is_pretrained
from rmc_jax.errors import UsageError
from rmc_jax.files import parse_json, to_absolute_path
from rmc_jax.typing import JsonDict

FORMAT = 2
MIGRATED_KEYS = "migrated_keys"  # The config keys added since the run started.
_RECORD_TYPES = {"format": int, "task": str, "config": dict, "data": dict}
_PACKAGES = ("rmc_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint")
# These change neither the model, the data nor the updates, so they may differ when a
# run resumes. So may the data's location, since its digest is stored.
_MUTABLE_ON_RESUME_KEYS = (
  "num_steps",
  "log_every",
  "eval_every",
  "checkpoint_every",
  "keep_checkpoints",
  "steps_per_dispatch",
  "profile_step",
  "sharding",
  "data.path",
  "data.cache_dir",
  "data.download",
  "data.encoding",
  "data.pipeline_version",
)


def make_record(
  task: str, config: Mapping[str, Any], data: Mapping[str, Any]
) -> JsonDict:
  """Returns the content of config.json, after a round trip through JSON."""
  versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
  versions["python"] = platform.python_version()
  record = {"format": FORMAT, "task": task, "config": config, "data": data}
  return json.loads(json.dumps({**record, "versions": versions}))


def read_record(file: epath.Path) -> JsonDict:
  """Reads and migrates a config.json. Rejects one of a newer format."""
  record = parse_json(file, file.read_bytes())
  if not isinstance(record, dict) or not {"format", "task", "config"} <= set(record):
    raise UsageError(f"{file} was not written by rmc_jax")
  if isinstance(record["format"], int) and record["format"] not in range(1, FORMAT + 1):
    raise UsageError(
      f"{file} has format {record['format']}, but this release reads formats 1 to "
      f"{FORMAT}; upgrade rmc_jax"
    )
  for key, expected_type in _RECORD_TYPES.items():
    if type(record.get(key)) is not expected_type:
      raise UsageError(
        f"{file} is malformed: {key!r} must be of type {expected_type.__name__}, "
        f"got {record.get(key)!r}"
      )
  earlier_keys = record.get(MIGRATED_KEYS, [])
  if type(earlier_keys) is not list or any(type(k) is not str for k in earlier_keys):
    raise UsageError(f"{file} is malformed: {MIGRATED_KEYS!r} must be a list of keys")
  config = migrate_config(record["config"])
  added_keys = flatten_config(config).keys() - flatten_config(record["config"]).keys()
  if keys := sorted({*earlier_keys, *added_keys}):
    record[MIGRATED_KEYS] = keys
  return record | {"config": config}


def find_migrated_values(record: JsonDict, config: ConfigDict) -> dict[str, Any]:
  """Returns the values that a stored run has for keys added since it started.

  The command or program that started the run does not set those keys, so it now gets
  their defaults. Only the values that differ from those of `config` are returned.
  """
  stored, requested = flatten_config(record["config"]), flatten_config(config.to_dict())
  return {
    key: stored[key]
    for key in record.get(MIGRATED_KEYS, ())
    if key in stored and key in requested and stored[key] != requested[key]
    # `derive_schedule` restores optimizer.restarts, unless it has been assigned.
    if not isinstance(stored[key], list)
  }


def to_stored_config(config: ConfigDict) -> JsonDict:
  """Returns the config for config.json, with absolute paths."""
  stored_config = config.to_dict()
  if stored_config.get("data", {}).get("path"):
    stored_config["data"]["path"] = to_absolute_path(stored_config["data"]["path"])
  if stored_config.get("init_from") and not is_pretrained(stored_config["init_from"]):
    stored_config["init_from"] = to_absolute_path(stored_config["init_from"])
  return stored_config


def from_stored_config(stored_config: JsonDict) -> ConfigDict:
  """Inverts `to_stored_config`, and restores the tuples that JSON made lists."""

  def restore(value: Any) -> Any:
    if isinstance(value, dict):
      return {key: restore(item) for key, item in value.items()}
    return tuple(map(restore, value)) if isinstance(value, list) else value

  return ConfigDict(restore(stored_config))


def diff_run_records(
  stored: JsonDict, requested: JsonDict, ignored_keys: Collection[str] = ()
) -> list[str]:
  """Returns a description of each difference that prevents resuming a run."""

  def get_identity(record: JsonDict) -> dict[str, Any]:
    fixed = {
      key: value
      for key, value in select_used_values(migrate_config(record["config"])).items()
      if key not in ignored_keys and not is_under(key, _MUTABLE_ON_RESUME_KEYS)
    }
    data = {f"{key} of the data": value for key, value in record["data"].items()}
    return fixed | data

  if stored["task"] != requested["task"]:
    return [f"task: stored={stored['task']!r}, requested={requested['task']!r}"]
  old, new = get_identity(stored), get_identity(requested)
  return [
    f"{key}: stored={old.get(key)!r}, requested={new.get(key)!r}"
    for key in sorted(old.keys() | new.keys())
    if old.get(key) != new.get(key)
  ]

"""Adds to a stored config the keys that later releases introduced."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from flax import traverse_util


class AddedKey(NamedTuple):
  """A config key that stored runs may lack.

  Attributes:
    key: its dotted name.
    old_value: the value that reproduces the behavior of a run stored without it.
    marker_key: an older dotted key. Only configs that have it get `key`.
  """

  key: str
  old_value: Any
  marker_key: str


_RMC = "model.rmc.mem_slots"

ADDED_KEYS: tuple[AddedKey, ...] = (
  AddedKey("model.rmc.enhanced", False, _RMC),
  AddedKey("model.rmc.slot_embedding", "auto", _RMC),
  AddedKey("model.rmc.addressed_gates", "auto", _RMC),
  AddedKey("model.rmc.output_source", "auto", _RMC),
  AddedKey("model.rmc.gate_source", "auto", _RMC),
  AddedKey("model.rmc.mlp_activation", "auto", _RMC),
  AddedKey("model.rmc.balanced_attention", "auto", _RMC),
  AddedKey("model.rmc.num_read_hops", 1, _RMC),
  AddedKey("learner.bootstrap_truncation", False, "learner.unroll"),
  AddedKey("learner.trace_decay", 1.0, "learner.unroll"),
  AddedKey("learner.entropy_decay_steps", 0, "learner.unroll"),
  AddedKey("data.max_episode_steps", 0, "learner.unroll"),
  AddedKey("optimizer.restarts", [], "optimizer.name"),
  AddedKey("optimizer.decay_power", 1.0, "optimizer.name"),
  AddedKey("model.slot_head.features", 0, "model.code_scale"),
  AddedKey("model.slot_head.width", 64, "model.code_scale"),
  AddedKey("data.pipeline_version", 1, "data.tokens"),
  AddedKey("data.text_column", "text", "data.encoding"),
  AddedKey("data.train_files", "", "data.encoding"),
  AddedKey("data.valid_files", "", "data.encoding"),
  AddedKey("data.test_files", "", "data.encoding"),
  AddedKey("init_from", "", "num_steps"),
)


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
  """Returns a copy of a nested `config` with the old value of each missing key."""
  flat = traverse_util.flatten_dict(dict(config), keep_empty_nodes=True)
  for key, old_value, marker_key in ADDED_KEYS:
    if tuple(marker_key.split(".")) in flat:
      flat.setdefault(tuple(key.split(".")), copy.deepcopy(old_value))
  return traverse_util.unflatten_dict(flat)

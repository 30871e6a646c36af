"""The config of `Sequences`. docs/sequences.md describes its keys."""

from ml_collections import ConfigDict

from rmc_jax.config import base_config, schedule, with_preset
from rmc_jax.tasks.cores import core_config
from rmc_jax.validation import check_choice, check_number, check_size

_DEFAULTS: dict[str, object] = {
  **schedule(1000, warmup=50, constant=250),
  "batch_size": 32,
  "eval_every": 200,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 3e-3,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.1,
  "optimizer.clip_norm": 1.0,
  "model.rmc.enhanced": True,
  "model.rmc.mem_slots": 4,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 16,
  "model.rmc.forget_bias": 2.0,
  "model.rmc.input_bias": -2.0,
  "model.convlstm.shape": (2, 2),  # Its pixel count must divide model.embedding_size.
}


def sequences_config() -> ConfigDict:
  """Returns the default config, which is locked against unknown keys."""
  config = base_config()
  config.early_stopping_steps = 1000  # Without a better validation score; 0 disables.

  data = config.data = ConfigDict()
  data.path = ""
  data.csv_encoding = "utf-8"
  data.update(sequence_column="", target_column="", time_column="")
  data.update(ignore_columns="", categorical_columns="")  # Comma-separated names.
  data.problem = "auto"  # Or "classification" or "regression".
  data.target_level = "auto"  # Or "sequence" or "step".
  data.horizon = 0  # Above 0, each step predicts the target this many steps later.
  data.split = "auto"  # Or "sequence" or "time".
  data.update(valid_fraction=0.15, test_fraction=0.15, split_seed=0)
  data.window = 0  # The most steps of an example with step targets; 0 is automatic.

  model = config.model = core_config()
  model.embedding_size = 32
  model.readout = ConfigDict({"width": 64, "layers": 0, "skips": 0})
  model.input_noise = -1.0  # In standard deviations of a column; -1 is automatic.
  model.prefix_loss_weight = 1.0  # Of a sequence's class at the steps before the last.

  config = with_preset(config, {"default": _DEFAULTS}, "default")
  config.num_steps = 0  # `Sequences` replaces 0 with a number that fits the data.
  return config


def check_sequences_config(config: ConfigDict) -> None:
  """Raises a UsageError if a key that `sequences_config` adds is out of range."""
  data, model = config.data, config.model
  check_choice("data.problem", data.problem, ("auto", "classification", "regression"))
  check_choice("data.target_level", data.target_level, ("auto", "sequence", "step"))
  check_choice("data.split", data.split, ("auto", "sequence", "time"))
  for key in ("horizon", "window", "split_seed"):
    check_size(f"data.{key}", data[key], 0, 2**31 - 1)
  check_number("data.valid_fraction", data.valid_fraction, 1e-6, 1)
  check_number("data.test_fraction", data.test_fraction, 1e-6, 1 - data.valid_fraction)
  check_size("early_stopping_steps", config.early_stopping_steps, 0)
  check_size("model.embedding_size", model.embedding_size)
  check_number("model.prefix_loss_weight", model.prefix_loss_weight, 0)
  if model.input_noise != -1:
    check_number("model.input_noise", model.input_noise, 0)

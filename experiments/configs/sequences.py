"""Classification, regression or forecasting on your own sequences.

--config.data.path is a .csv, .tsv, .parquet, .npz or .ts file, or a directory with a
file for each split. A table has a row for each step, and needs
--config.data.sequence_column and --config.data.target_column. See docs/sequences.md.

Presets:
  laptop  A small enhanced core. num_steps=0 selects 2,000 to 10,000 steps by data size.
  smoke   100 steps, to check that a file is read as intended.
"""

from ml_collections import ConfigDict

from rmc_jax.config import with_preset
from rmc_jax.tasks.sequences import sequences_config

_PRESETS: dict[str, dict[str, object]] = {"laptop": {}, "smoke": {"num_steps": 100}}


def get_config(preset: str = "laptop") -> ConfigDict:
  return with_preset(sequences_config(), _PRESETS, preset)

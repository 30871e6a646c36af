"""A language model of your own text.

--config.data.path is a text file, a table, an archive, or a directory of those. The end
of the text is held out for validation and test, unless files or directories are named
for those splits. --config.data.tokens=characters models characters instead of words.

Presets:
  laptop  SOAP, for two CPU cores. The best checkpoint on validation is kept, so a
          short text, which soon overfits, needs no other configuration.
  smoke   A tiny model that checks the installation.
  paper   The paper's hyperparameters, for accelerators and 100 million words or more.
"""

from ml_collections import ConfigDict

from experiments.configs.language import PRESETS
from rmc_jax.config import with_preset
from rmc_jax.tasks.language import language_config

_PRESETS = PRESETS | {
  "laptop": PRESETS["laptop"] | {"eval_every": 50, "data.eval_tokens": 50_000},
  "paper": PRESETS["paper"] | {"data.max_vocabulary": 250_000},
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = language_config()
  config.data.encoding = "utf-8"  # For files that are not Unicode.
  config.data.text_column = "text"  # Of JSON Lines, CSV and Parquet files.
  # Glob patterns, relative to data.path, that override the inferred splits.
  config.data.update(train_files="", valid_files="", test_files="")
  # Words that occur once become <unk>, which teaches the model to expect new ones.
  config.data.update(tokens="words", min_count=2, max_vocabulary=30_000)
  return with_preset(config, _PRESETS, preset)

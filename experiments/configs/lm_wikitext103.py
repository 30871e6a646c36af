"""Word-level language modeling on WikiText (Santoro et al. 2018, section 4.3).

--config.data.path is WikiText-2 or WikiText-103: its archive, or a directory with its
text files, optionally compressed, or with Hugging Face's Parquet files. With no path,
the preset's corpus is downloaded.

Presets:
  laptop  SOAP, for WikiText-2 on two CPU cores.
  smoke   A tiny model that checks the installation on WikiText-2 in under a minute.
  paper   The paper's hyperparameters for WikiText-103, for accelerators. It reports a
          test perplexity of 31.6.
"""

from ml_collections import ConfigDict

from experiments.configs.language import PRESETS
from rmc_jax.config import with_preset
from rmc_jax.tasks.language import language_config

_PRESETS = PRESETS | {
  "laptop": PRESETS["laptop"]
  | {
    "num_steps": 9000,
    "log_every": 100,
    "eval_every": 1500,
    "checkpoint_every": 500,
    "optimizer.constant_steps": 1950,
    "optimizer.decay_steps": 7000,
    "model.input_dropout": 0.3,
    "model.output_dropout": 0.3,
  },
  "paper": PRESETS["paper"] | {"data.download": "wikitext-103"},
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = language_config()
  config.data.download = "wikitext-2"  # The corpus to download if data.path is empty.
  return with_preset(config, _PRESETS, preset)

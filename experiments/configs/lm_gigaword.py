"""Language modeling on English Gigaword (Santoro et al. 2018, section 4.3).

--config.data.path is your licensed copy of LDC2011T07.

Presets:
  laptop  SOAP, for two CPU cores, with the 30,000 most frequent words.
  smoke   A tiny model that checks the installation.
  paper   The paper's hyperparameters, for accelerators. It reports a test perplexity
          of 38.3, on a preprocessed corpus that was never released.
"""

from ml_collections import ConfigDict

from experiments.configs.language import PRESETS
from rmc_jax.config import with_preset
from rmc_jax.tasks.language import language_config

_PRESETS = PRESETS | {
  "paper": PRESETS["paper"]
  | {"data.max_vocabulary": 250_000, "data.eval_tokens": 5_000_000}
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = language_config()
  config.data.update(tokens="words", lowercase=True, min_count=2)
  config.data.update(max_vocabulary=30_000, eval_tokens=250_000)
  return with_preset(config, _PRESETS, preset)

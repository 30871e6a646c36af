"""The config of language modeling."""

from ml_collections import ConfigDict

from rmc_jax.config.base import base_config
from rmc_jax.tasks.cores import core_config


def language_config() -> ConfigDict:
  """Returns the trainer's and `LanguageModelling`'s config, with the paper's model."""
  config = base_config()
  config.data = ConfigDict()
  config.data.path = ""
  config.data.cache_dir = ""  # For prepared corpora; by default in the user's cache.
  config.data.random_words = 0  # Or random text, with a vocabulary of this size.
  # 1 reproduces the tokens of runs that were stored without this key.
  config.data.pipeline_version = 2
  # Or "words", to separate punctuation, or "characters".
  config.data.tokens = "spaces"
  config.data.lowercase = False
  config.data.max_vocabulary = 0  # The maximum vocabulary size; 0 is no limit.
  config.data.min_count = 1  # Rarer words become <unk>.
  config.data.window = 100  # The length of truncated backpropagation, in tokens.
  config.data.eval_streams = 32  # Contiguous segments that are evaluated in parallel.
  config.data.eval_tokens = 0  # The maximum to evaluate per split; 0 is no limit.

  config.model = core_config()
  config.model.rmc.update(mem_slots=1, head_size=625, attention_mlp_layers=5)
  config.model.lstm.features = 2048
  config.model.embedding_size = 512
  config.model.input_dropout = 0.5
  config.model.output_dropout = 0.0
  config.model.softmax_chunk = 128  # Tokens whose logits are materialized at once.
  # The sample size of the sampled softmax in training; 0 is the full softmax.
  config.model.softmax_words = 0
  return config

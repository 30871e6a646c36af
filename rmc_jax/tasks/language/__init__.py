"""Word-level and character-level language modeling."""

from rmc_jax.tasks.language.config import language_config
from rmc_jax.tasks.language.corpora import GigaWord, Gutenberg, Text, WikiText
from rmc_jax.tasks.language.task import LanguageModelling

__all__ = [
  "GigaWord",
  "Gutenberg",
  "LanguageModelling",
  "Text",
  "WikiText",
  "language_config",
]

"""TFDS builders of text corpora. They need neither TensorFlow nor array_record."""

from rmc_jax.data.builders.base import TextBuilder
from rmc_jax.data.builders.download import download_wikitext
from rmc_jax.data.builders.gigaword import GigawordLdc
from rmc_jax.data.builders.gutenberg import GutenbergBooks
from rmc_jax.data.builders.text import PlainText
from rmc_jax.data.builders.version1 import GutenbergBooksV1, PlainTextV1
from rmc_jax.data.builders.wikitext import Wikitext

__all__ = [
  "GigawordLdc",
  "GutenbergBooks",
  "GutenbergBooksV1",
  "PlainText",
  "PlainTextV1",
  "TextBuilder",
  "Wikitext",
  "download_wikitext",
]

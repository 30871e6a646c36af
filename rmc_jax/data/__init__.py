"""Text corpora: reading, tokenization and memory-mapped token files.

The TFDS builders are in `rmc_jax.data.builders`, which takes seconds to import.
"""

from rmc_jax.data.corpus import Corpus
from rmc_jax.data.prepare import prepare
from rmc_jax.data.tokenizer import Tokenizer
from rmc_jax.data.vocabulary import Vocabulary

__all__ = ["Corpus", "Tokenizer", "Vocabulary", "prepare"]

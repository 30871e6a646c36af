"""A language model small enough to train in a test, and a text for it."""

import numpy as np

from experiments.configs import lm_wikitext103
from rmc_jax.data import Corpus, Vocabulary
from rmc_jax.tasks import LanguageModelling


def make_lines(count, seed):
  """Returns lines of a random word, three fillers, and that word again."""
  words = np.random.default_rng(seed).choice(list("abcdefgh"), count)
  return [f"{word} x y z {word}\n" for word in words]


SPLITS = {
  "train": make_lines(600, 0),
  "valid": make_lines(37, 1),
  "test": make_lines(91, 2),
}


def language_config(**changes):
  config = lm_wikitext103.get_config("smoke")
  config.data.update(window=4, eval_streams=3)
  config.model.update(softmax_chunk=10, output_dropout=0.1)
  config.update_from_flattened_dict(
    {k.replace("__", "."): v for k, v in changes.items()}
  )
  return config


def language_task(**changes):
  config = language_config(**changes)
  vocabulary = Vocabulary(["<eos>", "<unk>", *"abcdefghxyz"], range(13))
  tokens = {
    split: vocabulary.encode("".join(text).replace("\n", " <eos> ").split())
    for split, text in SPLITS.items()
  }
  return LanguageModelling(config, lambda: Corpus(vocabulary, tokens, {})), config

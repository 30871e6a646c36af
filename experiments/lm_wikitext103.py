"""Trains a language model on WikiText. The presets are in configs/lm_wikitext103.py."""

from experiments.configs.lm_wikitext103 import get_config
from rmc_jax.tasks.language import WikiText
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("lm_wikitext103", WikiText, get_config)

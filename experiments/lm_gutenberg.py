"""Trains a language model on Project Gutenberg. See configs/lm_gutenberg.py."""

from experiments.configs.lm_gutenberg import get_config
from rmc_jax.tasks.language import Gutenberg
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("lm_gutenberg", Gutenberg, get_config)

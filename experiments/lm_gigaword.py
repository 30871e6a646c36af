"""Trains a language model on GigaWord. See configs/lm_gigaword.py."""

from experiments.configs.lm_gigaword import get_config
from rmc_jax.tasks.language import GigaWord
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("lm_gigaword", GigaWord, get_config)

"""Trains a language model on your own text. See configs/lm_text.py."""

from experiments.configs.lm_text import get_config
from rmc_jax.tasks.language import Text
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("lm_text", Text, get_config)

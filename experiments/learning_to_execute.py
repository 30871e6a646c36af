"""Trains on Learning to Execute. The presets are in configs/learning_to_execute.py."""

from experiments.configs.learning_to_execute import get_config
from rmc_jax.tasks.execute import LearningToExecute
from rmc_jax.train import cli

if __name__ == "__main__":
  cli.main("learning_to_execute", LearningToExecute, get_config)

import pytest

import rmc_jax as rmc
from experiments.configs import learning_to_execute
from rmc_jax.errors import UsageError
from rmc_jax.tasks import LearningToExecute
from tests.training import ROOT


def test_learning_to_execute_rejects_long_operands():
  config = learning_to_execute.get_config("smoke", task="addition")
  config.data.length = 100_000
  with pytest.raises(UsageError, match=r"data\.length must be at most 1024"):
    LearningToExecute(config)


def test_language_model_rejects_excessive_lengths():
  model = rmc.load(ROOT / "tests/fixtures/format-1/language")
  with pytest.raises(UsageError, match="length must be at most 16777216"):
    model.sample(length=10**12)
  with pytest.raises(UsageError, match="by_context must be at most 16777216"):
    model.evaluate(text="unused.txt", by_context=[10**12])

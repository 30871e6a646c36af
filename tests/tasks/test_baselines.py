"""The GRU, minGRU and Transformer in every kind of task."""

import importlib

import jax
import pytest

from rmc_jax.tasks.registry import BUILT_IN_TASKS
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.update import Updater
from tests.tasks.babi_files import write_babi_files


# One cell for each task, since a trace takes a second. test_sequences.py has the rest.
@pytest.mark.slow
@pytest.mark.parametrize(
  ("experiment", "cell"),
  [
    ("associative_recall", "mingru"),
    ("babi", "transformer"),
    ("boxworld", "transformer"),
    ("learning_to_execute", "gru"),
    ("lm_wikitext103", "mingru"),
    ("nth_farthest", "gru"),
  ],
)
def test_update_and_step_trace_with_baseline(experiment, cell, tmp_path):
  presets = importlib.import_module(f"experiments.configs.{experiment}")
  config = presets.get_config("smoke")
  config.model.core, config.optimizer.name = cell, "adamw"
  if experiment == "babi":
    config.data.path = str(write_babi_files(tmp_path / "en-10k"))
  elif experiment == "lm_wikitext103":
    config.data.random_words = 100
  task = BUILT_IN_TASKS[experiment](config)
  params = Updater(task, config, ShardingStrategy.on_all_devices(None)).shapes.params
  state = jax.eval_shape(lambda: task.first_state(2))
  inputs = task.input_shape().update(shape=(2, *task.input_shape().shape[1:]))
  next_state, _ = jax.eval_shape(task.predict_step, params, state, inputs)
  assert (next_state.shape, next_state.dtype) == (state.shape, state.dtype)

"""Associative recall, against a dictionary."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax as rmc
from experiments.configs.associative_recall import get_config
from rmc_jax.tasks.associative_recall import (
  NO_TARGET,
  AssociativeRecall,
  sample_example,
)


@given(st.sampled_from([2, 9]), st.integers(0, 2**31 - 1))
def test_sample_example_targets_match_a_dictionary(num_keys, seed):
  example = jax.device_get(sample_example(jax.random.key(seed), num_keys, 5, 30))
  stored = {}
  for key, value, query, target in zip(*example, strict=True):
    assert target == (NO_TARGET if query == key else stored.get(query, NO_TARGET))
    stored[key] = value


@pytest.mark.slow
@pytest.mark.usefixtures("optimized_compilation")
def test_quick_preset_recalls_and_keeps_its_slots_distinct(tmp_path):
  config = get_config("quick")
  config.data.test_examples = 16
  result = rmc.train.run(AssociativeRecall(config), config, tmp_path)
  assert result["accuracy"] > 0.99
  assert result["accuracy_at_10x_length"] > 0.99

  model = rmc.load(tmp_path)
  core, params = model.task.model.core.config, model.params["core"]
  example = sample_example(jax.random.key(1), 8, 16, 100_000)
  xs = config.model.input_scale * model.task.encode_example(example)
  memory, _ = rmc.unroll(params, core, rmc.initial_memory(core), xs)
  trace = rmc.trace(params, core, memory, xs[:1])
  assert rmc.slot_health(trace)["slot_similarity"] < 0.9
  assert np.isfinite(memory).all()

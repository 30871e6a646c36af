import itertools

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from tests import reference

XS = reference.normal(3, 5, 2, 4, dtype=np.float32)


def make_trace(memory=None, **fields):
  config = rmc.RMCConfig(**{"mem_slots": 3, "num_heads": 2, "head_size": 3} | fields)
  params = rmc.init_params(jax.random.key(0), config, (2, 4))
  memory = rmc.initial_memory(config, (3,)) if memory is None else memory
  return jax.device_get(rmc.trace(params, config, memory, XS))


def test_slot_health_matches_numpy_loop_over_valid_steps():
  trace, lengths = make_trace(num_blocks=2, forget_bias=3.0), [5, 1, 3]
  health = rmc.slot_health(trace, np.array(lengths))
  for index, length in enumerate(lengths):
    slots, weights = trace.memory[index, length - 1], trace.attention[index, :length]
    gates = np.array([trace.input_gate, trace.forget_gate])[:, index, :length]
    mean_dot_product = np.mean([a @ b for a, b in itertools.combinations(slots, 2)])
    expected = {
      "slot_similarity": mean_dot_product / np.mean([a @ a for a in slots]),
      "attention_entropy": -(weights * np.log(weights)).sum(-1).mean() / np.log(5),
      "input_attention": 1 - weights[..., :3].sum(-1).mean(),
      "gate_saturation": np.mean((gates < 0.05) | (gates > 0.95)),
    }
    assert {k: v[index] for k, v in health.items()} == pytest.approx(expected, abs=1e-5)


def test_slot_health_reports_equal_slots_as_identical():
  health = rmc.slot_health(make_trace(np.zeros((3, 3, 6), np.float32)))
  np.testing.assert_allclose(health["slot_similarity"], 1, atol=1e-6)


def test_slot_health_omits_undefined_metrics_and_is_finite_with_masks():
  health = rmc.slot_health(make_trace(mem_slots=1, gate_style=None))
  assert set(health) == {"attention_entropy", "input_attention"}
  health = rmc.slot_health(make_trace(slot_attention=False), np.array([0, 2, 5]))
  assert np.isfinite(list(health.values())).all()

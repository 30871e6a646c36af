"""The enhanced core. test_options.py compares each option with the NumPy loop."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.errors import UsageError
from rmc_jax.tasks.cores import core_config, make_core
from tests.reference import assert_close, normal, random_params, reference_step

SIZES = {"mem_slots": 3, "num_heads": 2, "head_size": 4, "key_size": 2}
ENHANCED = rmc.RMCConfig.enhanced(**SIZES)


@pytest.mark.parametrize(
  "overrides",
  [
    {},
    {"mem_slots": 1, "gate_style": "memory"},
    {"num_blocks": 2, "num_read_hops": 2, "slot_attention": False, "output_gate": True},
  ],
)
def test_step_of_enhanced_core_matches_numpy_loop(float64, overrides):
  config = rmc.RMCConfig.enhanced(**SIZES | overrides)
  params, x = random_params(config, (4,)), normal(4)
  memory = normal(config.mem_slots, config.width, seed=2)
  expected = reference_step(params, config, memory, x[None], np.ones(1, bool))[:2]
  assert expected[1].shape == (config.output_size,)
  assert_close(rmc.step(params, config, memory, x), expected)


def test_unroll_repeats_last_output_and_ignores_padding(float64):
  params, xs = random_params(ENHANCED, (2, 4)), normal(3, 4, 2, 4)
  lengths, input_mask = np.array([4, 2, 0]), normal(3, 4, 2, seed=3) > 0
  input_mask[0, 1] = False
  is_padding = (np.arange(4) >= lengths[:, None])[..., None]

  @jax.jit
  def differentiate(xs, input_mask):
    def compute_total(params):
      memory = rmc.initial_memory(ENHANCED, (3,))
      kwargs = {"lengths": lengths, "input_mask": input_mask}
      _, outputs = rmc.unroll(params, ENHANCED, memory, xs, **kwargs)
      return jnp.sin(outputs).sum(), outputs

    return jax.grad(compute_total, has_aux=True)(params)

  grads, outputs = differentiate(xs, input_mask)
  corrupt_xs = np.where((is_padding | ~input_mask)[..., None], np.nan, xs)
  assert_close(differentiate(corrupt_xs, input_mask ^ is_padding), (grads, outputs), 0)
  assert_close(outputs[1, 3], outputs[1, 1], 0)
  assert_close(outputs[2], 0, 0)


def test_init_params_makes_attention_logits_symmetric():
  params = rmc.init_params(jax.random.key(0), ENHANCED, (4,))
  heads = params["qkv_0"]["kernel"].reshape(8, 2, -1)
  np.testing.assert_array_equal(heads[..., :2], heads[..., 2:4])


@pytest.mark.slow
def test_unroll_keeps_enhanced_slots_distinct_where_paper_slots_collapse():
  def measure_similarity(config, step_count):
    params = rmc.init_params(jax.random.key(0), config, (5,))
    xs = normal(step_count, 5, dtype=np.float32)
    memory, _ = rmc.unroll(params, config, rmc.initial_memory(config), xs)
    trace = rmc.trace(params, config, memory, xs[:1])
    return rmc.slot_health(trace)["slot_similarity"]

  sizes = {"mem_slots": 4, "num_heads": 2, "head_size": 16}
  assert measure_similarity(rmc.RMCConfig(**sizes), 1000) > 0.999
  assert measure_similarity(rmc.RMCConfig.enhanced(**sizes), 100_000) < 0.9


def test_cell_from_config_equals_layer():
  xs = normal(2, 3, 4, dtype=np.float32)
  variables = rmc.RMC(ENHANCED).init(jax.random.key(0), xs)
  rnn = nn.RNN(rmc.RMCCell.from_config(ENHANCED))
  outputs = rnn.apply({"params": {"cell": variables["params"]}}, xs)
  assert_close(outputs, rmc.RMC(ENHANCED).apply(variables, xs)[1], 1e-5)


def test_make_core_enhanced_sets_auto_options():
  model = core_config()
  assert make_core(model).config == rmc.RMCConfig()
  model.rmc.update(enhanced=True, addressed_gates="false", forget_bias=2.0)
  expected = rmc.RMCConfig.enhanced(addressed_gates=False, input_bias=0.0)
  assert make_core(model).config == expected


def test_config_rejects_contradictory_options():
  assert not rmc.RMCConfig.enhanced(gate_style=None).addressed_gates
  with pytest.raises(UsageError, match="addressed_gates=True needs gates"):
    dataclasses.replace(ENHANCED, gate_style=None)
  with pytest.raises(UsageError, match="num_read_hops=2 needs output_source='input'"):
    rmc.RMCConfig(num_read_hops=2)

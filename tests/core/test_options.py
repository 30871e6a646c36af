"""The options that Sonnet lacks, against the NumPy oracle and invariants."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax as rmc
from rmc_jax.core.config import ENHANCED_OPTIONS
from tests.reference import assert_close, normal, random_params, reference_step

SMALL = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=3, key_size=2)
pytestmark = pytest.mark.usefixtures("float64")


def make_config(**overrides):
  return dataclasses.replace(SMALL, **overrides)


@st.composite
def sample_config(draw):
  sizes = ("mem_slots", "num_heads", "key_size", "num_blocks", "attention_mlp_layers")
  switches = ("slot_attention", "pool_gate_inputs", "learn_initial_memory")
  style = draw(st.sampled_from(["unit", "memory", None]))
  enhanced = rmc.RMCConfig.enhanced(gate_style=style)
  options = {
    name: getattr(draw(st.sampled_from([enhanced, SMALL])), name)
    for name in ENHANCED_OPTIONS
  }
  if options["output_source"] == "input":
    options["num_read_hops"] = draw(st.integers(1, 3))
  return rmc.RMCConfig(
    **options,
    **{name: draw(st.integers(1, 3)) for name in sizes},
    **{name: draw(st.booleans()) for name in switches},
    head_size=draw(st.integers(2, 5)),
    gate_style=style,
    output_gate=style is not None and draw(st.booleans()),
    input_bias=-0.5,
  )


@given(sample_config(), st.integers(1, 3), st.sampled_from([1, 9]), st.integers(0, 99))
def test_trace_matches_numpy_loop_for_any_config_and_masks(config, rows, size, seed):
  rng = np.random.default_rng(seed)
  params, xs = random_params(config, (rows, size), seed), normal(3, 5, rows, size)
  mask, resets = rng.random((3, 5, rows)) < 0.7, rng.random((3, 5)) < 0.3
  lengths, start_memory = (
    np.array([5, 3, 0]),
    normal(3, config.mem_slots, config.width, seed=2),
  )
  trace = rmc.trace(
    params, config, start_memory, xs, input_mask=mask, lengths=lengths, resets=resets
  )
  trace = jax.device_get(trace)
  reset_memory = params.get("initial", {}).get(
    "memory", np.eye(*start_memory.shape[1:])
  )
  for b, memory in enumerate(start_memory):
    for t in range(lengths[b]):
      memory = reset_memory if resets[b, t] else memory
      memory, output, weights = reference_step(
        params, config, memory, xs[b, t], mask[b, t]
      )
      columns = np.concatenate([np.ones(config.mem_slots, bool), mask[b, t]])
      assert_close(trace.outputs[b, t], output, 1e-9)
      assert_close(trace.attention[b, t, -1][..., columns], weights, 1e-9)
    assert_close(trace.memory[b, -1], memory, 1e-9)
  assert_close(trace.attention.sum(-1), 1)


@pytest.mark.parametrize("pool", [False, True])
def test_unroll_ignores_nan_in_masked_rows_and_padding(pool):
  config = make_config(num_blocks=2, pool_gate_inputs=pool)
  params, xs = random_params(config, (3, 4)), normal(2, 4, 3, 4)
  mask, lengths = normal(2, 4, 3, seed=2) > 0, np.array([4, 2])
  mask[0, 1] = False
  is_masked = ~mask | (np.arange(4) >= lengths[:, None])[..., None]

  @jax.jit
  @jax.value_and_grad
  def compute_total(params, xs):
    memory = rmc.initial_memory(config, (2,))
    return rmc.unroll(params, config, memory, xs, input_mask=mask, lengths=lengths)[
      1
    ].sum()

  assert_close(
    compute_total(params, np.where(is_masked[..., None], np.nan, xs)),
    compute_total(params, xs),
    0,
  )


def test_pooled_gates_accept_any_row_count_and_order():
  config = make_config(pool_gate_inputs=True)
  params, memory, x = random_params(config, (2, 4)), normal(3, 6), normal(5, 4)
  masked = rmc.step(params, config, memory, x, input_mask=np.arange(5) < 3)
  assert_close(masked, rmc.step(params, config, memory, x[2::-1]))


@pytest.mark.parametrize("slot_attention", [False, True])
def test_slots_interact_only_with_slot_attention(slot_attention):
  config = make_config(slot_attention=slot_attention, num_blocks=3)
  params, memory, xs = random_params(config, (4,)), normal(3, 6), normal(2, 4)
  changed = memory.copy()
  changed[0, 0] += 1
  a, b = (rmc.unroll(params, config, m, xs)[0] for m in (memory, changed))
  assert np.array_equal(a[1:], b[1:]) != slot_attention


def test_trace_returns_the_applied_gates():
  config = make_config(output_gate=True, gate_style="memory", input_bias=-60.0)
  params, memory, xs = random_params(config, (4,)), normal(2, 3, 6), normal(2, 5, 4)
  trace = rmc.trace(params, config, memory, xs)
  assert trace.attention.shape == (2, 5, 1, 2, 3, 4)
  assert_close(trace.input_gate, np.zeros((2, 5, 3, 1)))
  assert_close(trace.memory[:, 0], trace.forget_gate[:, 0] * memory)
  assert_close(
    (trace.output_gate * np.tanh(trace.memory)).reshape(2, 5, 18), trace.outputs
  )
  assert_close(trace.outputs, rmc.unroll(params, config, memory, xs)[1])


def test_unroll_dropout_depends_only_on_key():
  config = make_config(dropout_rate=0.5, gate_style=None)
  params, memory = random_params(config, (4,)), rmc.initial_memory(config, (4,))
  # Every example and step is the same, so only the masks distinguish them.
  xs, resets = np.broadcast_to(normal(4), (4, 2, 4)), np.ones((4, 2), bool)

  def compute_outputs(key, count=4, config=config):
    args = params, config, memory[:count], xs[:count]
    return rmc.unroll(*args, key=key, resets=resets[:count])[1]

  assert_close(
    compute_outputs(None),
    compute_outputs(jax.random.key(0), config=make_config(gate_style=None)),
  )
  dropped = compute_outputs(jax.random.key(0))
  assert_close(dropped, compute_outputs(jax.random.PRNGKey(0)), 0)
  for other in (compute_outputs(jax.random.key(1))[0, 0], dropped[1, 0], dropped[0, 1]):
    assert not np.allclose(dropped[0, 0], other)
  keys = jax.random.split(jax.random.key(0), 4)
  assert_close(compute_outputs(keys)[:2], compute_outputs(keys[:2], count=2))


def test_dropout_preserves_mean():
  dropped = rmc.core.layers.dropout(jax.random.key(0), 0.25, jnp.ones(40_000))
  assert_close((np.mean(dropped == 0), dropped.mean()), (0.25, 1), 0.01)


def test_unroll_in_bfloat16_keeps_float32_memory():
  params = random_params(SMALL, (4,), dtype=np.float32)
  memory, xs = rmc.initial_memory(SMALL, (2,)), normal(2, 3, 4, dtype=np.float32)
  exact, _ = rmc.unroll(params, SMALL, memory, xs)
  approximate, _ = rmc.unroll(params, make_config(compute_dtype="bfloat16"), memory, xs)
  assert exact.dtype == approximate.dtype == np.float32
  assert 1e-5 < np.abs(exact - approximate).max() < 0.05


def test_unroll_promotes_to_float64_inputs():
  params, xs = random_params(SMALL, (4,), dtype=np.float32), normal(2, 3, 4)
  float64_params = jax.tree.map(np.float64, params)
  assert_close(
    rmc.unroll(params, SMALL, rmc.initial_memory(SMALL, (2,)), xs),
    rmc.unroll(
      float64_params, SMALL, rmc.initial_memory(SMALL, (2,), dtype=np.float64), xs
    ),
  )

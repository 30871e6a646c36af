"""Batch axes, resets, lengths, initial values and errors."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from tests.reference import assert_close, normal, random_params

CONFIG = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=3)
PARAMS = random_params(CONFIG, (4,))
pytestmark = pytest.mark.usefixtures("float64")


def test_unroll_batch_axes_match_vmap_and_pmap():
  memory, xs = normal(2, 3, 3, 6), normal(2, 3, 5, 4)
  lengths = np.array([[5, 1, 2], [0, 4, 3]])

  def run(memory, xs, lengths):
    return rmc.unroll(PARAMS, CONFIG, memory, xs, lengths=lengths)

  expected = run(memory, xs, lengths)
  assert_close(jax.vmap(jax.vmap(run))(memory, xs, lengths), expected)
  parallel_run = jax.pmap(
    run, backend="cpu"
  )  # Which has enough devices on any machine.
  assert_close(parallel_run(memory, xs, lengths), expected)


@pytest.mark.parametrize("remat", [False, True])
def test_unroll_per_example_gradients_sum_to_batch_gradient(remat):
  config = rmc.RMCConfig(3, 2, 3, remat=remat)
  memory, xs = normal(3, 3, 6), normal(3, 5, 4)
  grad = jax.grad(
    lambda *a: np.float64(0.5) * rmc.unroll(a[0], config, *a[1:])[1].sum()
  )
  per_example_grads = jax.jit(jax.vmap(grad, (None, 0, 0)))(PARAMS, memory, xs)
  assert_close(
    jax.tree.map(lambda g: g.sum(0), per_example_grads),
    jax.jit(grad)(PARAMS, memory, xs),
  )


@pytest.mark.parametrize(("slots", "batch"), [(3, 3), (1, 3), (1, 1)])
def test_step_matches_unroll_across_resets(slots, batch):
  config = rmc.RMCConfig(slots, 2, 3)
  xs, resets = normal(batch, 5, 4), np.eye(batch, 5, 1, dtype=bool)
  memory = normal(batch, slots, 6)
  final_memory, outputs = rmc.unroll(PARAMS, config, memory, xs, resets=resets)
  for t in range(5):
    memory = np.array(memory)
    memory[resets[:, t]] = np.eye(slots, 6)
    memory, output = rmc.step(PARAMS, config, memory, xs[:, t])
    assert_close(output, outputs[:, t])
  assert_close(memory, final_memory)


def test_learned_initial_memory_gets_gradient_through_reset():
  config = rmc.RMCConfig(3, 2, 3, learn_initial_memory=True)
  params = rmc.init_params(jax.random.key(0), config, (4,))
  assert_close(rmc.initial_memory(config, params=params), np.eye(3, 6), 0)

  @jax.jit
  @jax.grad
  def grad(params, resets):
    return rmc.unroll(params, config, normal(3, 6), normal(2, 4), resets=resets)[
      0
    ].sum()

  assert np.all(grad(params, np.array([False, True]))["initial"]["memory"] != 0)
  assert np.all(grad(params, np.array([False, False]))["initial"]["memory"] == 0)


def test_initial_memory_keeps_learned_dtype():
  config = rmc.RMCConfig(3, 2, 3, learn_initial_memory=True)
  params = random_params(config, (4,))
  assert_close(
    rmc.initial_memory(config, params=params), params["initial"]["memory"], 0
  )


def test_unroll_with_length_zero_returns_initial_memory():
  memory = normal(2, 3, 6)
  final_memory, _ = rmc.unroll(
    PARAMS, CONFIG, memory, normal(2, 3, 4), lengths=[0, 0], resets=np.ones((2, 3))
  )
  assert_close(final_memory, memory, 0)
  final_memory, outputs = rmc.unroll(PARAMS, CONFIG, memory, normal(2, 0, 4))
  assert_close(final_memory, memory, 0)
  assert outputs.shape == (2, 0, 18)


def test_step_chain_propagates_gradients():
  def compute_total(x):
    memory, _ = rmc.step(PARAMS, CONFIG, rmc.initial_memory(CONFIG), x)
    for next_x in normal(2, 4):
      memory, _ = rmc.step(PARAMS, CONFIG, memory, next_x)
    return memory.sum()

  assert np.all(np.abs(jax.grad(compute_total)(normal(4))) > 1e-6)


def test_init_params_matches_sonnet_initializers():
  params = rmc.init_params(jax.random.key(0), rmc.RMCConfig(2, 4, 32), (3, 100))
  assert params["gates_from_input"]["kernel"].shape == (3 * 128, 256)
  assert not np.allclose(params["mlp_0"]["kernel"], params["mlp_1"]["kernel"])
  for layer in params.values():
    assert np.all(layer["bias"] == 0)
    if "scale" in layer:
      assert np.all(layer["scale"] == 1)
    else:
      kernel = layer["kernel"] * len(layer["kernel"]) ** 0.5
      assert kernel.dtype == np.float32
      # The standard deviation of a unit normal truncated to [-2, 2].
      assert kernel.std() == pytest.approx(0.8796, rel=0.02)
      assert np.abs(kernel).max() <= 2


@pytest.mark.parametrize(
  ("field", "value"),
  [
    ("mem_slots", 0),
    ("num_heads", 2.0),
    ("head_size", True),
    ("key_size", -1),
    ("num_blocks", "2"),
    ("attention_mlp_layers", 0),
    ("gate_style", "units"),
    ("forget_bias", float("nan")),
    ("dropout_rate", 1.0),
    ("compute_dtype", "int8"),
    ("output_gate", "no"),
    ("remat", "always"),
  ],
)
def test_config_error_names_field_and_value(field, value):
  for cls in (rmc.RMCConfig, rmc.RMCCell):
    with pytest.raises(ValueError, match=f"{field} .*{value!r}"):
      cls(**{field: value})


@pytest.mark.parametrize(
  ("overrides", "message"),
  [
    ({"memory": normal(2, 18)}, r"memory .*\[\*batch, 3, 6\].*\(2, 18\)"),
    ({"memory": np.zeros((2, 3, 6), int)}, "memory must be floats.*int"),
    ({"xs": normal(3, 5, 4)}, r"xs .*\(2,\), got \(3, 5, 4\)"),
    ({"xs": normal(2, 4)}, r"xs .*got \(2, 4\)"),
    ({"xs": normal(2, 5, 7)}, "1 row.* of 7 values"),
    ({"xs": normal(2, 5, 2, 4)}, "2 row.*gates_from_input"),
    ({"lengths": np.ones(3)}, r"lengths must have shape \(2,\), got \(3,\)"),
    ({"resets": np.ones((5, 2))}, r"resets must have shape \(2, 5\), got \(5, 2\)"),
    ({"input_mask": np.ones((2, 5, 2))}, r"input_mask must have shape \(2, 5, 1\)"),
    ({"params": {"params": PARAMS}}, r"unexpected \['params'\]"),
  ],
)
def test_unroll_error_names_argument_and_shape(overrides, message):
  args = {"params": PARAMS, "memory": normal(2, 3, 6), "xs": normal(2, 5, 4)}
  with pytest.raises(ValueError, match=message):
    rmc.unroll(config=CONFIG, **args | overrides)


def test_initializers_and_config_reject_invalid_arguments():
  with pytest.raises(ValueError, match=r"input_shape .*\(2, 3, 4\)"):
    rmc.init_params(jax.random.key(0), CONFIG, (2, 3, 4))
  with pytest.raises(ValueError, match=r"batch_shape .*got 4"):
    rmc.initial_memory(CONFIG, 4)
  with pytest.raises(ValueError, match="needs params"):
    rmc.initial_memory(rmc.RMCConfig(learn_initial_memory=True))
  with pytest.raises(ValueError, match="gate_style is None"):
    rmc.RMCConfig(output_gate=True, gate_style=None)


def test_import_loads_no_heavy_module_and_sets_no_flag():
  program = """
import sys, jax, flax.linen
before = dict(jax.config.values)
import rmc_jax
heavy = {"orbax", "tensorflow_datasets", "tensorflow", "plotly", "experiments"}
assert not heavy & set(sys.modules)
assert before == jax.config.values
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a device has been used.
assert callable(rmc_jax.load) and callable(rmc_jax.train.run)
"""
  subprocess.run([sys.executable, "-c", program], check=True)

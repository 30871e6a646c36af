import jax
import numpy as np
import pytest

import rmc_jax as rmc
from tests.reference import assert_close, normal, sigmoid


def test_stacked_lstm_matches_sonnet_equations(float64):
  cell, xs = rmc.LSTMCell(features=3, num_layers=3), normal(6, 4)
  carry = cell.initialize_carry(None, (4,))
  shapes = jax.eval_shape(cell.init, jax.random.key(0), carry, xs[0])
  variables = jax.tree.map(lambda a: normal(*a.shape, seed=a.size), shapes)
  _, outputs = cell.apply(variables, carry, xs, method="unroll")

  c, h = np.zeros((2, 3, 3))
  for x, output in zip(xs, outputs, strict=True):
    for n, layer in enumerate(variables["params"].values()):
      kernel = np.vstack([layer["input_kernel"], layer["kernel"]])
      layer_input = np.concatenate([x, h[n - 1], h[n]] if n else [x, h[n]])
      i, g, f, o = np.split(layer_input @ kernel + layer["bias"], 4)
      c[n] = sigmoid(f + 1) * c[n] + sigmoid(i) * np.tanh(g)
      h[n] = sigmoid(o) * np.tanh(c[n])
    assert_close(output, h.ravel())


def test_entnet_equals_sum_of_lstms():
  entnet, xs = (
    rmc.EntNetCell(features=11, num_cells=3),
    normal(2, 6, 4, dtype=np.float32),
  )
  initial_carry = entnet.initialize_carry(None, (2, 4))
  variables = entnet.init(jax.random.key(0), initial_carry, xs[:, 0])
  carry, outputs = entnet.apply(variables, initial_carry, xs, method="unroll")
  lstm_results = [
    rmc.LSTMCell(3).apply(
      {"params": {"layer_0": layer}}, initial_carry[:, :1], xs, method="unroll"
    )
    for layer in variables["params"].values()
  ]
  assert_close(carry, np.concatenate([state for state, _ in lstm_results], 1), 1e-6)
  assert_close(outputs, sum(hs for _, hs in lstm_results), 1e-6)
  assert not np.allclose(lstm_results[0][1], lstm_results[1][1])


@pytest.mark.parametrize("size", [2, 3])
def test_convlstm_matches_lax_convolution(float64, size):
  cell = rmc.ConvLSTMCell(2, (3, 4), size, input_rank=2)
  xs, carry = normal(5, 12, 3), cell.initialize_carry(None, (12, 3))
  variables = cell.init(jax.random.key(0), carry, xs[0])
  _, outputs = cell.apply(variables, carry, xs, method="unroll")

  def convolve(feature_maps, name):
    kernel = variables["params"]["gates"][name].reshape(size, size, -1, 8).astype(float)
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
      feature_maps, kernel, (1, 1), "SAME", None, None, axes
    )

  c, h = np.zeros((2, 1, 3, 4, 2))
  for x, output in zip(xs.reshape(5, 1, 3, 4, 3), outputs, strict=True):
    i, g, f, o = np.split(convolve(x, "input_kernel") + convolve(h, "kernel"), 4, -1)
    c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    assert_close(output, h.ravel())


def test_lstm_parameter_count_and_initial_scale():
  cell, x = rmc.LSTMCell(features=64), np.zeros(36, np.float32)
  params = cell.init(jax.random.key(0), cell.initialize_carry(None, (36,)), x)["params"]
  assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 4 * 64 * (36 + 64 + 1)
  assert params["layer_0"]["kernel"].std() == pytest.approx(0.8796 / 10, rel=0.02)


def test_lstm_error_names_invalid_size():
  with pytest.raises(ValueError, match=r"features .*-1"):
    rmc.LSTMCell(features=-1)

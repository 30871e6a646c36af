"""The GRU, minGRU and Transformer against references that take one whole episode."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.cells.min_gru import scan_linear_recurrence
from tests.reference import assert_close, normal, sigmoid


def run_flax_gru(cell, params, xs):
  layer, flax_params = params["layer_0"], {}
  for index, gate in enumerate("rzn"):
    part = {name: np.split(array, 3, -1)[index] for name, array in layer.items()}
    flax_params[f"i{gate}"] = {
      "kernel": part["input_kernel"],
      "bias": part["input_bias"],
    }
    flax_params[f"h{gate}"] = {"kernel": part["kernel"]}
    if gate == "n":
      flax_params["hn"]["bias"] = part["bias"]
    else:
      flax_params[f"i{gate}"]["bias"] = part["input_bias"] + part["bias"]
  h = np.zeros(cell.features)
  gru = nn.GRUCell(cell.features)
  return np.array([h := gru.apply({"params": flax_params}, h, x)[0] for x in xs])


def mix_min_gru(cell, xs):
  h = np.zeros(cell.features)
  gates, candidates = np.split(xs, 2, -1)
  pairs = zip(sigmoid(gates), candidates, strict=True)
  return np.array([h := (1 - z) * h + z * n for z, n in pairs])


def mix_attention(cell, xs):
  """Attention at absolute positions, with rotations as complex products."""
  q, k, v = xs.reshape(len(xs), 3, cell.num_heads, -1).swapaxes(0, 1)
  half, outputs = q.shape[-1] // 2, np.zeros_like(v)

  def rotate(x, position):
    phases = np.exp(1j * position / 10_000 ** (np.arange(half) / half))
    return np.append((x[:half] + 1j * x[half : 2 * half]) * phases, x[2 * half :])

  for t, head in np.ndindex(q.shape[:2]):
    sources = range(max(0, t - cell.cache_size), t + 1)
    logits = [np.vdot(rotate(q[t, head], t), rotate(k[s, head], s)) for s in sources]
    scores = np.exp(np.real(logits) / q.shape[-1] ** 0.5)
    outputs[t, head] = scores @ v[sources, head] / scores.sum()
  return outputs.reshape(len(xs), -1)


def run_numpy_blocks(cell, params, xs):
  def dense(name, x):
    return x @ params[name]["kernel"] + params[name]["bias"]

  def normalize(name, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * params[name]["scale"] + params[name]["bias"]

  mix = mix_min_gru if isinstance(cell, rmc.MinGRUCell) else mix_attention
  xs = dense("input", xs)
  for i in range(cell.num_layers):
    ys = mix(cell, dense(f"mixer_in_{i}", normalize(f"mixer_norm_{i}", xs)))
    xs = xs + dense(f"mixer_out_{i}", ys)
    ys = dense(f"mlp_in_{i}", normalize(f"mlp_norm_{i}", xs))
    gelu = ys * (1 + np.tanh((2 / np.pi) ** 0.5 * (ys + 0.044715 * ys**3))) / 2
    xs = xs + dense(f"mlp_out_{i}", gelu)
  return normalize("output_norm", xs)


@pytest.mark.parametrize(
  ("cell", "run_reference"),
  [
    (rmc.GRUCell(3), run_flax_gru),
    (rmc.MinGRUCell(4), run_numpy_blocks),
    (rmc.TransformerCell(11, num_heads=2, cache_size=3), run_numpy_blocks),
  ],
  ids=["gru", "mingru", "transformer"],
)
def test_unroll_then_step_matches_reference(float64, cell, run_reference):
  """Covers resets, NaN padding, and a carry that continues from inside an episode."""
  xs, next_xs, lengths = normal(3, 11, 4), normal(3, 4, seed=2), np.array([11, 6, 0])
  resets, episode_starts = np.zeros((3, 11), bool), [2, 4, 0]
  resets[0, 2] = resets[1, 4] = resets[1, 8] = True
  xs[np.arange(11) >= lengths[:, None]] = np.nan
  carry = cell.initialize_carry(None, (3, 4))
  rng = np.random.default_rng(0)
  variables = jax.tree.map(
    lambda a: 0.5 * rng.normal(size=a.shape),
    jax.eval_shape(cell.init, jax.random.key(0), carry, next_xs),
  )

  @jax.jit
  def run(variables, carry, xs):
    masks = {"lengths": lengths, "resets": resets}
    carry, outputs = cell.apply(variables, carry, xs, method="unroll", **masks)
    return outputs, cell.apply(variables, carry, next_xs)[1]

  outputs, next_outputs = jax.device_get(run(variables, carry, xs))
  for index, episode in enumerate(map(slice, episode_starts, lengths, strict=True)):
    inputs = np.vstack([xs[index, episode], next_xs[index]])
    actual = np.vstack([outputs[index, episode], next_outputs[index]])
    assert_close(actual, run_reference(cell, variables["params"], inputs), 1e-9)


def test_parallel_linear_recurrence_equals_sequential():
  args = [normal(*shape, seed=n) for n, shape in enumerate([(3,), (7, 3), (7, 3)])]
  run = jax.jit(scan_linear_recurrence, static_argnums=3)
  assert_close(run(*args, True), run(*args, False), 1e-5)


def test_transformer_flops_grow_linearly_with_length():
  cell = rmc.TransformerCell(8, 1, cache_size=4)
  carry = cell.initialize_carry(None, (4,))
  variables = jax.eval_shape(cell.init, jax.random.key(0), carry, np.zeros(4))
  run = jax.jit(lambda variables, xs: cell.apply(variables, carry, xs, method="unroll"))
  short, long = (
    run.lower(variables, np.zeros((length, 4))).cost_analysis()["flops"]
    for length in (100, 1000)
  )
  assert long / short == pytest.approx(10, rel=0.05)


def test_transformer_rejects_too_many_heads():
  with pytest.raises(ValueError, match="features=6 must be at least twice num_heads=4"):
    rmc.TransformerCell(6)


def test_transformer_steps_equal_unroll_from_empty_and_filled_caches():
  cell = rmc.TransformerCell(6, 1, num_heads=2, cache_size=3)
  xs, resets = normal(2, 8, 4, dtype=np.float32), np.eye(2, 8, 5, dtype=bool)
  carry = cell.initialize_carry(None, (2, 4))
  shapes = jax.eval_shape(cell.init, jax.random.key(0), carry, xs[:, 0])
  variables = jax.tree.map(
    lambda a: normal(*a.shape, seed=a.size, dtype=a.dtype), shapes
  )
  unroll = jax.jit(functools.partial(cell.apply, variables, method="unroll"))

  def run_in_chunks(size):
    state, outputs = carry, []
    for start in range(0, 8, size):
      steps, lengths = slice(start, start + size), np.array([8, 7]) - start
      state, ys = unroll(state, xs[:, steps], resets=resets[:, steps], lengths=lengths)
      outputs.append(ys)
    return state, np.concatenate(outputs, 1)[:, :7]

  assert_close(run_in_chunks(4), run_in_chunks(1), 1e-4)


def test_gru_gradient_is_the_same_with_inputs_projected_in_the_scan(monkeypatch):
  cell, xs = rmc.GRUCell(3), normal(2, 5, 4, dtype=np.float32)
  carry = cell.initialize_carry(None, (2, 4))
  shapes = jax.eval_shape(cell.init, jax.random.key(0), carry, xs[:, 0])
  variables = jax.tree.map(
    lambda a: normal(*a.shape, seed=a.size, dtype=a.dtype), shapes
  )

  def compute_gradient():
    def compute_loss(variables):
      masks = {"lengths": np.array([5, 3]), "resets": np.eye(2, 5, 1)}
      return cell.apply(variables, carry, xs, method="unroll", **masks)[1].sum()

    return jax.jit(jax.value_and_grad(compute_loss))(variables)

  expected = compute_gradient()
  monkeypatch.setattr("rmc_jax.cells.gru._MAX_CACHED_LOGITS", 0)
  assert_close(compute_gradient(), expected, 1e-5)

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax as rmc
from rmc_jax.cells.dnc_memory import compute_allocation
from tests.reference import assert_close, normal, sigmoid

N, W, R, H, UNITS = 5, 3, 2, 2, 4
SIZES = {
  "features": 6,
  "memory_rows": N,
  "memory_width": W,
  "read_heads": R,
  "write_heads": H,
  "controller_features": UNITS,
}


def softmax(x):
  return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def compute_reference_allocation(usage):
  usage, weights, product = 1e-6 + (1 - 1e-6) * usage, np.zeros(len(usage)), 1.0
  for row in np.argsort(usage, kind="stable"):
    weights[row], product = (1 - usage[row]) * product, product * usage[row]
  return weights


def address_by_content(rows, key, strength):
  def norm(vector):
    return np.sqrt(vector @ vector + 1e-6)

  cosines = np.array([key @ row / (norm(key) * norm(row) + 1e-6) for row in rows])
  return softmax(np.log1p(np.exp(strength)) * cosines)


def run_reference_dnc(params, controller, xs, usage):
  """One example, a head and a row at a time."""

  def dense(name, x):
    layer = params[name]
    kernels = [layer[key] for key in ("input_kernel", "kernel") if key in layer]
    return x @ np.vstack(kernels) + layer["bias"]

  rows, links = np.zeros((N, W)), np.zeros((H, N, N))
  wr, ww, precedence, reads = map(np.zeros, [(R, N), (H, N), (H, N), (R, W)])
  c, h = np.zeros((2, 2, UNITS))
  for x in xs:
    controller_output = x = np.concatenate([x, reads.ravel()])
    for n in range(2):
      if controller == "lstm":
        layer_input = np.concatenate([x, *h[:n], h[n]])
        i, g, f, o = np.split(dense(f"controller_{n}", layer_input), 4)
        c[n] = sigmoid(f + 1) * c[n] + sigmoid(i) * np.tanh(g)
        h[n] = sigmoid(o) * np.tanh(c[n])
        controller_output = h.ravel()
      else:
        controller_output = np.clip(
          dense(f"controller_{n}", controller_output), 0, 20 if n else np.inf
        )
    values = iter(dense("interface", controller_output))
    read_keys, read_betas, free, modes, keys, betas, erase, add, ga, gw = (
      np.fromiter(values, float, np.prod(shape)).reshape(shape)
      for shape in [(R, W), R, R, (R, 2 * H + 1), (H, W), H, (H, W), (H, W), H, H]
    )
    assert next(values, None) is None
    free, erase, ga, gw = map(sigmoid, (free, erase, ga, gw))
    usage = usage + (1 - usage) * (1 - np.prod(1 - ww, 0))
    head_usage = usage = usage * np.prod(1 - free[:, None] * wr, 0)
    for j in range(H):
      a = compute_reference_allocation(head_usage)
      head_usage = head_usage + (1 - head_usage) * ga[j] * gw[j] * a
      ww[j] = gw[j] * (
        ga[j] * a + (1 - ga[j]) * address_by_content(rows, keys[j], betas[j])
      )
    for n in range(N):
      rows[n] = rows[n] * np.prod(1 - ww[:, n, None] * erase, 0) + ww[:, n] @ add
    for j, n, m in np.ndindex(H, N, N):
      new = (1 - ww[j, n] - ww[j, m]) * links[j, n, m] + ww[j, n] * precedence[j, m]
      links[j, n, m] = new * (n != m)
    precedence = (1 - ww.sum(1, keepdims=True)) * precedence + ww
    for i in range(R):
      link_weights = [link.T @ wr[i] for link in links] + [
        link @ wr[i] for link in links
      ]
      wr[i] = softmax(modes[i]) @ [
        *link_weights,
        address_by_content(rows, read_keys[i], read_betas[i]),
      ]
    reads = wr @ rows
    yield np.clip(
      dense("output", np.concatenate([controller_output, reads.ravel()])), -20, 20
    )


def make_random_variables(cell, scale=1):
  carry = cell.initialize_carry(None, (4,))
  shapes = jax.eval_shape(cell.init, jax.random.key(0), carry, np.zeros(4))
  return jax.tree.map(lambda a: scale * normal(*a.shape, seed=a.size), shapes), carry


@pytest.mark.parametrize("controller", ["lstm", "feedforward"])
@pytest.mark.parametrize("usage", [np.zeros(N), np.array([0.3, 0.1, 0.5, 0.0, 0.2])])
def test_dnc_matches_numpy_loop(float64, controller, usage):
  cell, xs = rmc.DNCCell(**SIZES, controller=controller), normal(8, 4)
  variables, carry = make_random_variables(cell, 0.5)
  carry = carry.at[cell.unpack(np.arange(len(carry)))[1].usage].set(usage)
  _, outputs = cell.apply(variables, carry, xs, method="unroll")
  expected = list(run_reference_dnc(variables["params"], controller, xs, usage))
  assert_close(outputs, np.array(expected), 1e-8)


def test_compute_allocation_matches_worked_example():
  # 1 - 0.1 for the least used row, then 0.6 * 0.1, then 0.2 * 0.1 * 0.4.
  assert_close(
    compute_allocation(jnp.array([0.4, 0.8, 0.1])), np.array([0.06, 0.008, 0.9]), 1e-5
  )


@given(st.lists(st.sampled_from([0, 0, 0.25, 0.5, 0.9, 1]), min_size=6, max_size=6))
def test_compute_allocation_matches_stable_sort(usage):
  usage = np.array(usage, np.float32)
  assert_close(compute_allocation(usage), compute_reference_allocation(usage), 1e-5)
  assert np.isfinite(jax.jacobian(compute_allocation)(usage)).all()


def test_dnc_weights_and_usage_stay_in_range():
  cell = rmc.DNCCell(**SIZES | {"write_heads": 1})
  variables, carry = make_random_variables(cell, 3)

  def step(carry, x):
    carry, _ = cell.apply(variables, carry, x)
    return carry, cell.unpack(carry)[1]

  memory = jax.lax.scan(step, carry, normal(200, 4, dtype=np.float32))[1]
  weights = [memory.read_weights, memory.write_weights, memory.precedence]
  weights += [memory.links, memory.links.mT, memory.usage[..., None]]
  for array in weights:
    assert array.min() > -1e-5
    assert 0.1 < array.sum(-1).max() < 1 + 1e-5


def test_dnc_default_interface_size_is_471():
  cell = rmc.DNCCell()
  assert make_random_variables(cell)[0]["params"]["interface"]["bias"].shape == (471,)


@pytest.mark.slow
def test_dnc_learns_to_copy_through_memory():
  # A feed-forward controller has no other state.
  sizes = {"memory_rows": 8, "memory_width": 8, "read_heads": 1, "controller_layers": 1}
  cell = rmc.DNCCell(4, **sizes, controller="feedforward", controller_features=32)
  initial_carry = cell.initialize_carry(None, (32, 5))
  optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(1e-2))

  def compute_loss(variables, key):
    bits = jax.random.bernoulli(key, shape=(32, 4, 4))
    xs = jnp.zeros((32, 9, 5)).at[:, :4, :4].set(2.0 * bits - 1).at[:, 4, 4].set(1)
    logits = cell.apply(variables, initial_carry, xs, method="unroll")[1][:, 5:]
    losses = optax.sigmoid_binary_cross_entropy(logits, bits)
    return losses.mean(), ((logits > 0) == bits).mean()

  def update(state, key):
    grads, accuracy = jax.grad(compute_loss, has_aux=True)(state[0], key)
    updates, optimizer_state = optimizer.update(grads, state[1])
    return (optax.apply_updates(state[0], updates), optimizer_state), accuracy

  variables = cell.init(jax.random.key(0), initial_carry, jnp.zeros((32, 5)))
  keys = jax.random.split(jax.random.key(1), 1500)
  _, accuracies = jax.lax.scan(update, (variables, optimizer.init(variables)), keys)
  assert accuracies[-50:].mean() > 0.97

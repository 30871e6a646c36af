import jax
import numpy as np
import pytest

from rmc_jax.train import scale_by_soap
from rmc_jax.train.optimizers import Optimizer
from tests.reference import assert_close, normal


def run_numpy_soap(grads, b1, b2, refresh_every, max_side):
  rows, columns = grads[0].shape
  m = v = np.zeros((rows, columns))
  left, right = np.zeros((rows, rows)), np.zeros((columns, columns))
  q_left, q_right = np.eye(rows), np.eye(columns)
  for t, g in enumerate(grads, 1):
    left, right = b2 * left + (1 - b2) * g @ g.T, b2 * right + (1 - b2) * g.T @ g
    m = b1 * m + (1 - b1) * g
    v = b2 * v + (1 - b2) * (q_left.T @ g @ q_right) ** 2
    adam = (q_left.T @ m @ q_right) / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + 1e-8)
    yield q_left @ adam @ q_right.T
    if t % refresh_every == 0:
      new_left, new_right = (
        np.linalg.eigh(c)[1] if len(c) <= max_side else np.eye(len(c))
        for c in (left, right)
      )
      rotation = np.kron(new_left.T @ q_left, new_right.T @ q_right)
      v = np.diag(rotation @ np.diag(v.ravel()) @ rotation.T).reshape(rows, columns)
      q_left, q_right = new_left, new_right


@pytest.mark.parametrize(("max_side", "axis"), [(5, 1), (4, 1), (4, 2)])
def test_soap_equals_a_numpy_loop(float64, max_side, axis):
  grads = (normal(11, 5, 3) * np.arange(1, 6)[:, None]).swapaxes(1, axis)
  soap = scale_by_soap(
    0.9, 0.95, refresh_every=3, mask=lambda _: [True, False, True], max_side=max_side
  )
  state, update = (
    soap.init([grads[0], grads[0], grads[0].ravel()]),
    jax.jit(soap.update),
  )
  rotated, unrotated = (
    run_numpy_soap(grads, 0.9, 0.95, 3, side) for side in (max_side, 0)
  )
  for g, expected, adam in zip(grads, rotated, unrotated, strict=True):
    updates, state = update([g, g, g.ravel()], state)
    assert_close(updates, [expected, adam, adam.ravel()], 1e-9)
  assert not np.allclose(expected, adam, atol=0.01)


def compute_first_update(grads, params, **options):
  transform = Optimizer(**options).build()
  return jax.jit(transform.update)(grads, transform.init(params), params)[0]


@pytest.mark.parametrize("name", ["adamw", "muon", "soap"])
def test_weight_decay_shrinks_matrices_only(name):
  params = {"kernel": np.ones((3, 4), np.float32), "bias": np.ones(4, np.float32)}
  grads = jax.tree.map(np.zeros_like, params)
  updates = compute_first_update(
    grads, params, name=name, learning_rate=0.1, weight_decay=0.5
  )
  assert_close(updates, {"kernel": -0.05, "bias": 0}, 1e-7)


def test_muon_orthogonalizes_matrices_but_not_embeddings():
  grad = normal(6, 4, dtype=np.float32) * np.float32([1, 3, 9, 27])
  grads = {"kernel": grad, "embedding": grad}
  updates = compute_first_update(grads, grads, name="muon", learning_rate=1.0)
  spectrum = np.linalg.svd(updates["kernel"], compute_uv=False)
  assert spectrum.max() / spectrum.min() < 2
  assert np.vdot(updates["kernel"], grad) < 0
  assert np.ptp(np.abs(updates["embedding"])) < 1e-4  # Adam's first step is a sign.
  np.testing.assert_array_equal(np.sign(updates["embedding"]), -np.sign(grad))


def test_clip_norm_applies_before_adam():
  transform = Optimizer(clip_norm=1.0, b1=0.5).build()
  grad = np.float32([30, 40])
  _, state = transform.update(grad, transform.init(grad), grad)
  assert_close(state[1].mu, np.array([0.3, 0.4]), 1e-6)


def test_decay_power_is_the_exponent_of_the_decay():
  optimizer = Optimizer("adam", 16, decay_steps=4, final_scale=0, decay_power=2)
  rates = [optimizer.get_learning_rate(step) for step in range(6)]
  assert rates == [16, 9, 4, 1, 0, 0]


def test_get_learning_rate_warms_up_stays_constant_and_decays():
  optimizer = Optimizer("adam", 8, 4, 2, decay_steps=2, final_scale=0.25)
  assert [optimizer.get_learning_rate(step) for step in range(10)] == [
    2,
    4,
    6,
    8,
    8,
    8,
    8,
    5,
    2,
    2,
  ]
  assert [Optimizer("adam", 8).get_learning_rate(step) for step in (0, 10**6)] == [8, 8]

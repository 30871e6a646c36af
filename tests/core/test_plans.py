"""Every execution plan gives the same values and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import rmc_jax as rmc
from rmc_jax.core import inputs, sequence
from rmc_jax.core.plan import Plan, make_plan
from tests.reference import assert_close, normal, random_params

EVERY_OPTION = rmc.RMCConfig(
  mem_slots=3,
  num_heads=2,
  head_size=4,
  key_size=2,
  num_blocks=2,
  output_gate=True,
  slot_attention=False,
  dropout_rate=0.2,
  learn_initial_memory=True,
)
MASKS = {
  "input_mask": normal(2, 4, 2, seed=3) > -0.5,
  "lengths": np.array([4, 2]),
  "resets": np.array([[0, 0, 1, 0], [0, 1, 0, 0]], bool),
}
ARGUMENTS = random_params(EVERY_OPTION, (2, 2)), normal(2, 3, 8), normal(2, 4, 2, 2)
PLAIN, REMAT = Plan(False, False, True), Plan(True, False, False)
DEFERRED = Plan(False, True, True)


@pytest.fixture
def make_unroll(float64, monkeypatch):
  """Returns `unroll` under a chosen plan, with the projection folded or not."""
  fold_projection = inputs.fold_projection

  def make(plan, fold):
    monkeypatch.setattr(sequence, "make_plan", lambda *_: plan)
    monkeypatch.setattr(
      inputs, "fold_projection", lambda p, _: fold_projection(p, 99 * fold)
    )
    sequence._run_steps.clear_cache()
    assert ("folded_qkv_0" in inputs.fold_projection(ARGUMENTS[0], 0)) == fold
    return lambda params, memory, xs: rmc.unroll(
      params, EVERY_OPTION, memory, xs, key=jax.random.key(0), **MASKS
    )

  yield make
  sequence._run_steps.clear_cache()


def make_loss(function):
  return lambda *args: sum(jnp.sin(part).sum() for part in function(*args))


def test_unroll_gives_equal_gradients_under_all_plans(make_unroll):
  def compute_grads(plan, fold):
    return jax.jit(jax.value_and_grad(make_loss(make_unroll(plan, fold)), (0, 1, 2)))(
      *ARGUMENTS
    )

  expected = compute_grads(PLAIN, False)
  for plan in (
    PLAIN,
    REMAT,
    DEFERRED,
    Plan(False, False, False),
    Plan(False, True, False),
  ):
    assert_close(compute_grads(plan, True), expected)
  assert_close(compute_grads(REMAT, False), expected)


@pytest.mark.parametrize("plan", [PLAIN, REMAT, DEFERRED])
def test_unroll_derivatives_match_finite_differences(make_unroll, plan):
  function = jax.jit(make_unroll(plan, True))
  check_grads(function, ARGUMENTS, order=1, eps=1e-6)
  grad_fn = jax.jit(jax.grad(make_loss(function)))
  check_grads(grad_fn, ARGUMENTS, order=1, modes=["fwd"], eps=1e-6, rtol=1e-4)


def test_deferred_gradients_support_vmap_and_second_order(make_unroll):
  params, memory, xs = ARGUMENTS

  def compute_grads(plan):
    per_input_grad_fn = jax.vmap(
      jax.grad(make_loss(make_unroll(plan, False))), (None, None, 0)
    )

    def compute_penalty(params):
      grads = per_input_grad_fn(params, memory, jnp.stack([xs, -xs]))
      return sum(jnp.sin(g).sum() for g in jax.tree.leaves(grads))

    return jax.jit(jax.value_and_grad(compute_penalty))(params)

  assert_close(compute_grads(DEFERRED), compute_grads(PLAIN), 1e-7)


@pytest.mark.parametrize("slots", [1, 8])
def test_remat_stores_one_memory_and_input_per_step(slots):
  config = rmc.RMCConfig(slots, 4, 16, remat=True)
  params = random_params(config, (5,), dtype=np.float32)

  def count_residuals(step_count):
    def compute_final_memory(params, xs):
      return rmc.unroll(params, config, rmc.initial_memory(config, (7,)), xs)[0]

    backward = jax.eval_shape(
      lambda: jax.vjp(compute_final_memory, params, jnp.ones((7, step_count, 5)))[1]
    )
    return sum(leaf.size for leaf in jax.tree.leaves(backward))

  assert (count_residuals(200) - count_residuals(100)) / 100 == 7 * (
    config.output_size + 5
  )


def test_make_plan_ignores_cpu_cache_on_accelerators(monkeypatch):
  config = rmc.RMCConfig(8, 8, 32)
  monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
  assert make_plan(config, 200, 8, 1) == REMAT
  monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
  assert make_plan(config, 200, 8, 1) == PLAIN
  assert make_plan(config, 200, 8000, 1) == REMAT

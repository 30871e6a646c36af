"""The contract of `Cell`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import reference
from tests.cells.examples import CELL_FIELDS

KEY = jax.random.key(0)
XS = reference.normal(3, 5, 4, dtype=np.float32)
LENGTHS = np.array([5, 2, 3])


@pytest.fixture(params=CELL_FIELDS)
def make_cell(request):
  return lambda cls=request.param, **overrides: cls(
    **CELL_FIELDS[request.param], **overrides
  )


def assert_close(actual, expected):
  reference.assert_close(actual, expected, 2e-5)


def init_cell(cell, xs=XS):
  carry = cell.initialize_carry(KEY, xs[:, 0].shape)
  return jax.jit(cell.init)(KEY, carry, xs[:, 0]), carry


def nest_in_rnn(variables):
  return {"params": {"cell": variables["params"]}}


@pytest.mark.parametrize("flat", [False, True])
def test_rnn_with_lengths_equals_unroll(make_cell, flat):
  cell = make_cell(flat_carry=flat)
  variables, initial_carry = init_cell(cell)
  layer = nn.RNN(cell, return_carry=True)
  assert jax.tree.map(jnp.shape, jax.eval_shape(layer.init, KEY, XS)) == jax.tree.map(
    jnp.shape, nest_in_rnn(variables)
  )
  carry, outputs = layer.apply(nest_in_rnn(variables), XS, seq_lengths=LENGTHS)
  final_carry, unrolled = cell.apply(
    variables, initial_carry, XS, lengths=LENGTHS, method="unroll"
  )
  valid = np.arange(5) < LENGTHS[:, None]
  assert carry.ndim == 2 or not flat
  assert_close((carry, outputs[valid]), (final_carry, unrolled[valid]))


def test_bidirectional_ignores_padding(make_cell):
  layer = nn.Bidirectional(nn.RNN(make_cell()), nn.RNN(make_cell()))
  variables, valid = jax.jit(layer.init)(KEY, XS), np.arange(5) < LENGTHS[:, None]
  run = jax.jit(lambda xs: layer.apply(variables, xs, seq_lengths=LENGTHS))
  a, b = run(XS), run(np.where(valid[..., None], XS, 9))
  np.testing.assert_array_equal(a[valid], b[valid])
  assert not np.allclose(a[~valid], b[~valid])


def test_cell_supports_vmap_and_pmap(make_cell):
  layer, variables = nn.RNN(make_cell()), nest_in_rnn(init_cell(make_cell())[0])
  expected = layer.apply(variables, XS)
  for transform in (jax.vmap, lambda f: jax.pmap(f, backend="cpu")):
    assert_close(transform(lambda xs: layer.apply(variables, xs))(XS), expected)


def test_cell_gradients_match_under_remat_and_unroll(make_cell):
  variables, initial_carry = init_cell(make_cell())

  def compute_grads(function):
    return jax.jit(jax.grad(lambda v: jnp.sin(function(v)).sum()))(variables)

  expected = compute_grads(lambda v: nn.RNN(make_cell()).apply(nest_in_rnn(v), XS))
  remat_layer = nn.RNN(make_cell(nn.remat(type(make_cell()))))
  assert_close(compute_grads(lambda v: remat_layer.apply(nest_in_rnn(v), XS)), expected)
  assert_close(
    compute_grads(
      lambda v: make_cell().apply(v, initial_carry, XS, method="unroll")[1]
    ),
    expected,
  )


@pytest.mark.parametrize("carry_dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("input_dtype", [jnp.float32, jnp.bfloat16])
def test_cell_in_bfloat16_keeps_carry_dtype_and_finite_gradients(
  make_cell, carry_dtype, input_dtype
):
  cell = make_cell(compute_dtype=jnp.bfloat16)
  variables, initial_carry = init_cell(cell)

  def compute_total(variables):
    carry, outputs = nn.RNN(cell, return_carry=True).apply(
      nest_in_rnn(variables),
      XS.astype(input_dtype),
      initial_carry=initial_carry.astype(carry_dtype),
    )
    assert carry.dtype == carry_dtype
    return outputs.sum()

  for grad in jax.tree.leaves(jax.jit(jax.grad(compute_total))(variables)):
    assert grad.dtype == jnp.float32
    assert np.isfinite(grad).all()
    assert np.any(grad)


@pytest.mark.parametrize("flat", [False, True])
def test_cell_reset_applies_to_one_example_before_its_step(make_cell, flat):
  cell = make_cell(flat_carry=flat)
  variables, initial_carry = init_cell(cell)
  resets = np.eye(3, 5, 2, dtype=bool)
  _, unrolled = cell.apply(variables, initial_carry, XS, resets=resets, method="unroll")
  carry = initial_carry
  for t in range(5):
    carry, output = cell.apply(variables, carry, XS[:, t], resets[:, t])
    assert_close(output, unrolled[:, t])
  assert_close(unrolled[0, 2], cell.apply(variables, initial_carry[0], XS[0, 2])[1])


def test_unroll_with_length_zero_returns_initial_carry(make_cell):
  variables, initial_carry = init_cell(make_cell())
  for xs, lengths in ((XS, np.zeros(3, int)), (XS[:, :0], None)):
    carry, _ = make_cell().apply(
      variables, initial_carry + 1, xs, lengths=lengths, method="unroll"
    )
    np.testing.assert_array_equal(carry, initial_carry + 1)


def test_cell_accepts_masked_input_rows(make_cell):
  cell, xs = make_cell(input_rank=2), XS.reshape(3, 5, 2, 2)
  variables, initial_carry = init_cell(cell, xs)
  assert_close(
    nn.RNN(cell).apply(nest_in_rnn(variables), xs),
    cell.apply(variables, initial_carry, xs, method="unroll")[1],
  )
  mask = np.tile([True, False], (3, 1))
  a, b = (
    cell.apply(variables, initial_carry, x, input_mask=mask)
    for x in (xs[:, 0], np.where(mask[..., None], xs[:, 0], 9))
  )
  assert_close(a, b)


def test_initialize_carry_works_unbound_and_without_a_batch(make_cell):
  unbatched_carry = make_cell().initialize_carry(KEY, (4,))
  assert make_cell().initialize_carry(KEY, (2, 7, 4)).shape == (
    2,
    7,
    *unbatched_carry.shape,
  )
  assert make_cell(flat_carry=True).initialize_carry(KEY, (4,)).shape == (
    unbatched_carry.size,
  )


def test_cell_errors_name_the_invalid_argument(make_cell):
  variables, carry = init_cell(make_cell())
  expected = ", ".join(map(str, carry.shape))
  for invalid_carry in (jnp.zeros((3, 19)), (carry, carry)):
    with pytest.raises(ValueError, match=rf"shape \({expected}\).*initialize_carry"):
      make_cell().apply(variables, invalid_carry, XS[:, 0])
  with pytest.raises(ValueError, match=r"reset must have shape \(3,\), got \(3, 1\)"):
    make_cell().apply(variables, carry, XS[:, 0], np.ones((3, 1), bool))
  with pytest.raises(ValueError, match="2"):
    make_cell().apply(variables, carry, XS[:, 0, :2])
  with pytest.raises(ValueError, match="no parameters"):
    make_cell().apply({}, carry, XS[:, 0])
  with pytest.raises(ValueError, match=r"input_rank .*3"):
    make_cell(input_rank=3)

"""Every cell under JAX's sharding, export and strictness modes, and Flax's options."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import rmc_jax as rmc
from tests.cells.examples import CELLS
from tests.reference import assert_close, normal

KEY = jax.random.key(0)
XS = normal(4, 5, 4, dtype=np.float32)
LENGTHS, RESETS = np.int32([5, 2, 0, 3]), np.eye(4, 5, 2, dtype=bool)
each_cell = pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
# The quick tier only traces, since compiling takes seconds for each cell.
COMPILED_CELLS = ["enhanced", "LSTMCell"]


def make_mesh():
  return jax.make_mesh((2,), ("batch",), devices=jax.devices("cpu")[:2])


def init_abstract(cell):
  return jax.eval_shape(cell.init, KEY, cell.initialize_carry(None, (4,)), XS[0, 0])


def make_variables(cell):
  return jax.tree.map(
    lambda a: 0.5 * normal(*a.shape, seed=a.size, dtype=a.dtype), init_abstract(cell)
  )


def unroll(cell, variables, xs, lengths=None, resets=None, **kwargs):
  batch_size = xs.shape[kwargs.get("time_major", False)]
  carry = cell.initialize_carry(None, (batch_size, 4))
  return cell.apply(
    variables, carry, xs, lengths=lengths, resets=resets, method="unroll", **kwargs
  )


def differentiate(function):
  def compute_loss(*args):
    results = function(*args)
    return jnp.sin(results[1]).sum(), results

  return jax.grad(compute_loss, has_aux=True)


def run_sharded(transform, cell, variables):
  """Returns gradients and results on an explicit mesh, without and with `shard_map`."""
  run, mesh = functools.partial(unroll, cell), make_mesh()
  batch = jax.device_put((XS, LENGTHS, RESETS), NamedSharding(mesh, P("batch")))
  mapped = jax.shard_map(run, in_specs=(P(), *[P("batch")] * 3), out_specs=P("batch"))
  with jax.set_mesh(mesh):
    return [transform(differentiate(f))(variables, *batch) for f in (run, mapped)]


@each_cell
def test_unroll_gradient_traces_on_explicit_mesh_and_in_shard_map(cell):
  traced = run_sharded(lambda f: jax.jit(f).eval_shape, cell, init_abstract(cell))
  for _, results in traced:
    assert [result.sharding.spec[0] for result in results] == ["batch", "batch"]


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED_CELLS)
def test_sharded_unroll_matches_one_device(name):
  cell, variables = CELLS[name], make_variables(CELLS[name])
  grad_fn = jax.jit(differentiate(functools.partial(unroll, cell)))
  expected = grad_fn(variables, XS, LENGTHS, RESETS)
  assert_close(run_sharded(jax.jit, cell, variables), [expected, expected], 1e-4)


@each_cell
def test_rnn_keeps_batch_sharding_on_explicit_mesh(cell):
  mesh, variables = make_mesh(), {"params": {"cell": init_abstract(cell)["params"]}}
  xs = jax.device_put(XS, NamedSharding(mesh, P("batch")))
  with jax.set_mesh(mesh):
    outputs = jax.eval_shape(nn.RNN(cell).apply, variables, xs)
  assert outputs.sharding.spec == P("batch", None, None)


@pytest.mark.parametrize("name", ["RMCCell", "LSTMCell"])
def test_step_accepts_explicit_sharding_without_jit_or_set_mesh(name):
  cell, reset = CELLS[name], RESETS[:, 2]
  args = cell.initialize_carry(None, (4, 4)) + 1, XS[:, 0], reset
  sharded = jax.device_put(args, NamedSharding(make_mesh(), P("batch")))
  variables = make_variables(cell)
  expected = jax.jit(cell.apply)(variables, *args)
  assert_close(cell.apply(variables, *sharded), expected, 1e-5)


@pytest.mark.slow
@each_cell
def test_unroll_exports_with_symbolic_batch_and_time(cell):
  run = jax.jit(functools.partial(unroll, cell, make_variables(cell), reverse=True))
  args = XS, LENGTHS, RESETS
  specs = jax.export.symbolic_args_specs(args, ("b, t, _", "b", "b, t"))
  assert_close(jax.export.export(run)(*specs).call(*args), run(*args), 1e-5)


@each_cell
def test_cell_traces_with_strict_rank_promotion(cell):
  def run(variables):
    mask = np.ones((4, 5, 1), bool)
    carry, _ = unroll(cell, variables, XS, LENGTHS, RESETS, input_mask=mask)
    return cell.apply(variables, carry, XS[:, 0], RESETS[:, 0])

  with jax.numpy_rank_promotion("raise"):
    variables = init_abstract(cell)
    assert jax.eval_shape(differentiate(run), variables)[0] == variables


def test_trace_and_slot_health_run_with_strict_rank_promotion():
  config = rmc.RMCConfig.enhanced(
    num_blocks=2,
    num_read_hops=2,
    output_gate=True,
    pool_gate_inputs=True,
    dropout_rate=0.1,
    learn_initial_memory=True,
  )

  def run(xs):
    params = rmc.init_params(KEY, config, (2, 2))
    memory = rmc.initial_memory(config, (4,), params=params)
    masks = {"input_mask": xs[..., 0] > 0, "lengths": LENGTHS, "resets": RESETS}
    trace = rmc.trace(params, config, memory, xs, key=jax.random.split(KEY, 4), **masks)
    return rmc.slot_health(trace, LENGTHS)

  with jax.numpy_rank_promotion("raise"):
    assert jax.eval_shape(run, XS.reshape(4, 5, 2, 2))["slot_similarity"].shape == (4,)


@each_cell
def test_cell_applies_partitioned_kernel_init_and_param_dtype(cell):
  kernel_init = nn.with_partitioning(nn.initializers.ones, (None, "model"))
  boxed = cell.clone(kernel_init=kernel_init, param_dtype=jnp.bfloat16)
  variables = init_abstract(boxed)
  assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {np.dtype("bfloat16")}
  for layer in nn.get_partition_spec(variables)["params"].values():
    for name, spec in layer.items():
      assert spec == (P(None, "model") if "kernel" in name else P())
  run = functools.partial(unroll, boxed.clone(compute_dtype=jnp.bfloat16))
  assert jax.eval_shape(run, variables, XS)[0].dtype == jnp.float32


def test_layer_applies_kernel_init_and_rejects_integer_param_dtype():
  config = CELLS["RMCCell"].config
  layer = rmc.RMC(config, kernel_init=nn.initializers.ones, param_dtype=jnp.bfloat16)
  kernel = jax.jit(layer.init)(KEY, XS)["params"]["mlp_0"]["kernel"]
  assert kernel.dtype == jnp.bfloat16 and (kernel == 1).all()
  with pytest.raises(ValueError, match=r"param_dtype .*int32"):
    rmc.LSTMCell(param_dtype=jnp.int32)


@pytest.mark.parametrize("lengths", [None, np.array([5, 2, 1, 3])])
def test_reversed_time_major_layer_matches_flax_rnn(lengths):
  cell, xs = CELLS["enhanced"], XS.swapaxes(0, 1)
  variables, options = make_variables(cell), {"time_major": True, "reverse": True}
  rnn = nn.RNN(cell, keep_order=True, return_carry=True, **options)
  expected = rnn.apply(
    {"params": {"cell": variables["params"]}}, xs, seq_lengths=lengths
  )
  memory, outputs = rmc.RMC(cell.config, **options).apply(
    variables, xs, lengths=lengths
  )
  valid = np.arange(5)[:, None] < (np.full(4, 5) if lengths is None else lengths)
  assert_close((memory, outputs[valid]), (expected[0], expected[1][valid]), 1e-5)


def test_reversed_time_major_unroll_aligns_resets_and_input_mask():
  cell, mask = CELLS["LSTMCell"], XS[..., :1] > -0.5
  run = functools.partial(unroll, cell, make_variables(cell))
  carry, outputs = run(XS[:, ::-1], resets=RESETS[:, ::-1], input_mask=mask[:, ::-1])
  run = functools.partial(run, XS.swapaxes(0, 1), time_major=True, reverse=True)
  actual = run(resets=RESETS.T, input_mask=mask.swapaxes(0, 1))
  assert_close(actual, (carry, outputs[:, ::-1].swapaxes(0, 1)), 1e-6)
  with pytest.raises(
    ValueError, match=r"resets must have shape \(5, 4\), got \(4, 5\)"
  ):
    run(resets=RESETS)

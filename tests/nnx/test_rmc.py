"""The NNX modules against the NumPy reference, and with NNX's own tools."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import rmc_jax as rmc
from tests.reference import assert_close, normal, reference_step

SIZES = {"mem_slots": 3, "num_heads": 2, "head_size": 4}
ENHANCED = rmc.RMCConfig.enhanced(**SIZES)
XS = normal(2, 5, 4, dtype=np.float32)


def make_cell(config=ENHANCED, seed=0, **attributes):
  return rmc.nnx.RMCCell(4, config, rngs=nnx.Rngs(seed), **attributes)


@pytest.mark.parametrize("config", [rmc.RMCConfig(**SIZES), ENHANCED])
def test_rnn_of_cell_and_layer_match_numpy_loop(config):
  cell, layer = make_cell(config), rmc.nnx.RMC(4, config, rngs=nnx.Rngs(0))
  params, memory, expected = jax.device_get(cell.get_params()), np.eye(3, 8), []
  for x in XS[1]:
    memory, output, _ = reference_step(
      params, config, memory, x[None], np.ones(1, bool)
    )
    expected.append(output)
  for carry, outputs in (nnx.RNN(cell, return_carry=True)(XS), layer(XS)):
    assert_close((carry[1], outputs[1]), (memory, np.array(expected)), 1e-4)


def test_bidirectional_matches_forward_and_reversed_unroll():
  cells, lengths = [make_cell(seed=seed) for seed in (0, 1)], np.array([5, 2])
  actual = nnx.Bidirectional(*map(nnx.RNN, cells))(XS, seq_lengths=lengths)
  carry = cells[0].initialize_carry((2, 4))
  expected = [
    cell.unroll(carry, XS, lengths=lengths, reverse=reverse)[1]
    for cell, reverse in zip(cells, (False, True), strict=True)
  ]
  valid = np.arange(5) < lengths[:, None]
  assert_close(actual[valid], np.concatenate(expected, -1)[valid], 1e-4)


def test_cell_dropout_follows_train_eval_and_view():
  cell, x = make_cell(dropout_rate=0.5), XS[:, 0]
  carry = cell.initialize_carry(x.shape)
  expected = rmc.step(cell.get_params(), cell.config, carry, x)
  assert not np.allclose(cell(carry, x)[1], cell(carry, x)[1])
  assert_close(nnx.view(cell, deterministic=True)(carry, x), expected, 0)
  cell.eval()
  assert_close(cell(carry, x), expected, 0)
  cell.train()
  assert not np.allclose(cell(carry, x)[1], expected[1])


def test_flat_cell_resets_to_learned_memory():
  cell = make_cell(flat_carry=True, learn_initial_memory=True)
  cell.params["initial"]["memory"][...] += 1
  carry = cell.initialize_carry((2, 4))
  assert_close(carry[1], np.eye(3, 8).ravel() + 1, 0)
  actual = cell(carry.at[0].set(0), XS[:, 0], np.array([True, False]))
  assert_close(actual, cell(carry, XS[:, 0]), 0)


def test_layer_accepts_partitioned_kernels_and_sharded_input_rows():
  mesh = jax.make_mesh((2, 2), ("batch", "model"), devices=jax.devices("cpu"))
  kernel_init = nnx.with_partitioning(nnx.initializers.lecun_normal(), (None, "model"))

  def run(xs):
    options = {"kernel_init": kernel_init, "param_dtype": jnp.bfloat16}
    layer = rmc.nnx.RMC((2, 2), ENHANCED, time_major=True, rngs=nnx.Rngs(0), **options)
    return layer.get_params()["qkv_0"]["kernel"], layer(xs)[1]

  xs = jax.device_put(np.ones((5, 4, 2, 2), "f"), NamedSharding(mesh, P(None, "batch")))
  with jax.set_mesh(mesh):
    kernel, outputs = jax.eval_shape(run, xs)
  assert (kernel.dtype, kernel.sharding.spec) == (jnp.bfloat16, P(None, "model"))
  assert (outputs.shape, outputs.sharding.spec) == ((5, 4, 8), P(None, "batch", None))


def test_cell_errors_name_the_invalid_argument():
  with pytest.raises(ValueError, match="config must be an RMCConfig, got 8"):
    make_cell(8)
  with pytest.raises(ValueError, match=r"mem_slots .*0"):
    make_cell(mem_slots=0)
  with pytest.raises(ValueError, match=r"shape \(2, 3, 8\).*initialize_carry"):
    make_cell()(jnp.zeros((2, 24)), XS[:, 0])


@pytest.mark.slow
def test_rnn_trains_with_optimizer_and_restores_from_orbax(tmp_path):
  model = nnx.RNN(make_cell(dropout_rate=0.1))
  optimizer = nnx.Optimizer(model, optax.adam(3e-2), wrt=nnx.Param)

  @nnx.jit
  def update(model, optimizer):
    def compute_loss(model):
      return jnp.square(model(XS)[..., :4] - XS).mean()

    loss, grads = nnx.value_and_grad(compute_loss)(model)
    optimizer.update(model, grads)
    return loss

  losses = [update(model, optimizer) for _ in range(40)]
  assert losses[-1] < losses[0] / 4
  graph, state = nnx.split(model)
  template = nnx.state(nnx.RNN(make_cell(seed=1, dropout_rate=0.1)))
  with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(tmp_path / "state", state)
    checkpointer.wait_until_finished()
    restored = nnx.merge(graph, checkpointer.restore(tmp_path / "state", template))
  assert_close(restored(XS), model(XS), 0)

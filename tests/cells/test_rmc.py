import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rmc_jax as rmc
from tests.reference import assert_close, normal

KEY, XS = jax.random.key(0), normal(2, 5, 4, dtype=np.float32)
CONFIG = rmc.RMCConfig(3, 2, 3, dropout_rate=0.5)


def test_cell_has_every_config_field_except_learned_memory():
  config, cell = (
    {f.name for f in dataclasses.fields(c)} for c in (CONFIG, rmc.RMCCell)
  )
  assert config - cell == {"learn_initial_memory"}
  assert rmc.RMCCell(3, 2, 3, dropout_rate=0.5).config == CONFIG


def test_functions_cell_and_layer_share_one_parameter_tree():
  cell, memory = rmc.RMCCell(3, 2, 3), rmc.initial_memory(CONFIG, (2,))
  trees = [
    jax.eval_shape(lambda: {"params": rmc.init_params(KEY, CONFIG, (4,))}),
    jax.eval_shape(cell.init, KEY, memory, XS[:, 0]),
    jax.eval_shape(rmc.RMC(CONFIG).init, KEY, XS),
  ]
  assert trees[0] == trees[1] == trees[2]


def test_layer_starts_from_and_resets_to_learned_memory():
  config = rmc.RMCConfig(3, 2, 3, learn_initial_memory=True)
  layer, learned = rmc.RMC(config), normal(3, 6, dtype=np.float32)
  variables = jax.jit(layer.init)(KEY, XS)
  variables["params"]["initial"]["memory"] = learned
  resets = np.eye(2, 5, 3, dtype=bool)
  memory, outputs = layer.apply(variables, XS, lengths=np.array([5, 0]), resets=resets)
  assert_close(memory[1], learned, 0)
  assert_close(outputs[0, 3:], layer.apply(variables, XS[0, 3:])[1], 1e-5)


def test_layer_infers_input_rank_from_memory():
  xs, config = XS.reshape(2, 5, 2, 2), rmc.RMCConfig(3, 2, 3)
  variables = jax.jit(rmc.RMC(config, input_rank=2).init)(KEY, xs)
  assert_close(
    rmc.RMC(config, input_rank=2).apply(variables, xs),
    rmc.RMC(config).apply(variables, xs, rmc.initial_memory(config, (2,))),
    0,
  )


@pytest.mark.parametrize("kind", ["layer", "cell"])
def test_dropout_uses_rng_stream_unless_deterministic(kind):
  params = jax.jit(lambda: rmc.init_params(KEY, CONFIG, (4,)))()

  def compute_outputs(seed, **attributes):
    rngs = None if seed is None else {"dropout": jax.random.key(seed)}
    if kind == "layer":
      return rmc.RMC(CONFIG, **attributes).apply({"params": params}, XS, rngs=rngs)[1]
    cell = rmc.RMCCell(3, 2, 3, dropout_rate=0.5, **attributes)
    layer = nn.RNN(cell, split_rngs={"params": False, "dropout": True})
    return layer.apply({"params": {"cell": params}}, XS, rngs=rngs)

  expected = rmc.unroll(params, CONFIG, rmc.initial_memory(CONFIG, (2,)), XS)[1]
  assert_close(compute_outputs(None, deterministic=True), expected, 1e-5)
  assert_close(compute_outputs(0), compute_outputs(0), 0)
  assert not jnp.allclose(compute_outputs(0), compute_outputs(1))
  with pytest.raises(Exception, match="dropout"):
    compute_outputs(None)

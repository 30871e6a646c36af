"""A user's experiment: a cell reads three numbers, and predicts the first."""

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.config import base_config, with_preset
from rmc_jax.tasks.cores import core_config, make_core
from rmc_jax.train import Loss, Stream, Task, cli


class Recall(Task):
  name = "recall"

  def __init__(self, config):
    self.cell = make_core(config.model)

  def first_state(self, batch_size):
    return self.cell.initialize_carry(None, (batch_size, 4))

  def input_shape(self):
    return jax.ShapeDtypeStruct((3, 4), jnp.float32)

  def init(self, key, batch_size):
    return self.cell.init(key, self.first_state(1), jnp.zeros((1, 4))), Stream()

  def predict_step(self, params, state, inputs):
    return self.cell.apply(params, state, inputs)

  def predict(self, params, inputs):
    state = self.first_state(len(inputs))
    return self.cell.apply(params, state, inputs, method="unroll")[1]

  def next_batch(self, params, stream, keys, fed):
    return jax.vmap(lambda key: jax.random.normal(key, (3, 4)))(keys)

  def loss(self, params, batch, keys=None):
    errors = self.predict(params, batch)[:, -1].sum(-1) - batch[:, 0, 0]
    return Loss(jnp.square(errors).sum(), len(batch))

  def evaluate(self, params, split, evaluator):
    batch = np.random.default_rng(len(split)).standard_normal((64, 3, 4), np.float32)
    loss = evaluator(self.loss, params, batch)
    return {"loss": loss.total / loss.count}


def get_config(preset="laptop"):
  config = base_config()
  config.model = core_config()
  config.model.rmc.update(mem_slots=2, num_heads=2, head_size=8)
  return with_preset(config, {"laptop": {"num_steps": 200, "batch_size": 16}}, preset)


if __name__ == "__main__":
  cli.main("recall", Recall, get_config)

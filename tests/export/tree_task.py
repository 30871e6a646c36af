"""A user's task whose inputs, state and outputs are trees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import rmc_jax as rmc
from rmc_jax.trained import TrainedModel

CORE = rmc.RMCConfig(mem_slots=2, num_heads=1, head_size=4)


class Padded(NamedTuple):
  values: jax.Array  # Not in alphabetical order, unlike the keys of a flattened dict.
  lengths: jax.Array


class TreeTask:
  name = "tree"
  has_variable_length = True

  def files(self):
    return {}

  def input_shape(self):
    return Padded(
      jax.ShapeDtypeStruct((4, 3), "float32"), jax.ShapeDtypeStruct((), "int32")
    )

  def step_input_shape(self):
    return jax.ShapeDtypeStruct((3,), "float32")

  def first_state(self, batch_size):
    memory = rmc.initial_memory(CORE, (batch_size,))
    return {"memory": memory, "count": jnp.zeros(batch_size, int)}

  def predict(self, params, inputs):
    memory = self.first_state(len(inputs.values))["memory"]
    memory, _ = rmc.unroll(params, CORE, memory, inputs.values, lengths=inputs.lengths)
    return {"sum": memory.sum((1, 2)), "memory": memory}

  def predict_step(self, params, state, inputs):
    memory, _ = rmc.step(params, CORE, state["memory"], inputs)
    return {"memory": memory, "count": state["count"] + 1}, memory.sum((1, 2))


def sample_params(init):
  """Returns random parameters with the shapes of `init(key)`, without compiling it."""
  rng = np.random.default_rng(0)
  return jax.tree.map(
    lambda leaf: np.float32(rng.normal(size=leaf.shape) / leaf.shape[0] ** 0.5),
    jax.eval_shape(init, jax.random.key(0)),
  )


def make_tree_model(task_class=TreeTask):
  params = sample_params(lambda key: rmc.init_params(key, CORE, (3,)))
  return TrainedModel(task_class(), params, None, 0, {})


def sample_padded():
  values = np.random.default_rng(1).normal(size=(2, 6, 3))
  return Padded(np.float32(values), np.int32([6, 2]))

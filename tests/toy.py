"""A small task with every kind of state, and `python -m tests.toy` to train it."""

import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rmc_jax import train
from rmc_jax.config import with_preset
from rmc_jax.train import cli


class Toy(train.Task):
  """Regression with host data, device data, dropout and a carried state."""

  name = "toy"

  def __init__(self, config):
    self.config = config

  def init(self, key, batch_size):
    params = {
      "hidden": 0.3 * jax.random.normal(key, (8, self.config.model.width)),
      "out": jnp.zeros(self.config.model.width),
    }
    return params, train.Stream(
      {"key": key, "example_count": 0}, jnp.zeros((batch_size, 8))
    )

  def feed(self, step, examples, batch_size):
    time.sleep(float(os.environ.get("TOY_STEP_SECONDS", 0)))
    scale = np.nan if step + 1 == self.config.data.nan_step else 1
    return scale * np.sin(np.array(examples) + step * batch_size)

  def next_batch(self, params, stream, keys, fed):
    noise = jax.vmap(lambda key: jax.random.normal(key, (8,)))(keys)
    shift = jax.random.uniform(stream.shared["key"])
    return noise + 0.5 * stream.per_example + fed[:, None] * shift

  def predict(self, params, inputs, dropout_mask=1):
    return (jnp.tanh(inputs @ params["hidden"]) * dropout_mask) @ params["out"]

  def loss(self, params, batch, keys=None):
    dropout_mask = 1
    if keys is not None:
      sample_mask = jax.vmap(
        lambda key: jax.random.bernoulli(key, 0.9, params["out"].shape)
      )
      dropout_mask = sample_mask(keys) / 0.9
    errors = self.predict(params, batch, dropout_mask) - batch[:, 0]
    loss_mask = batch[:, 1] > -1  # So that microbatches have different counts.
    metrics = {"error": train.Mean(jnp.abs(errors).sum(), len(batch))}
    return train.Loss((errors**2 * loss_mask).sum(), loss_mask.sum(), metrics, batch)

  def advance(self, stream, batch, loss):
    key, example_count = stream.shared["key"], stream.shared["example_count"]
    shared = {
      "key": jax.random.split(key)[0],
      "example_count": example_count + len(batch),
    }
    return train.Stream(shared, loss.per_example)

  def evaluate(self, params, split, evaluator):
    batch = np.random.default_rng(len(split)).normal(size=(64, 8)).astype(np.float32)
    stall = os.environ.get("TOY_STALL_FILE")
    if stall and split == "valid":  # Evaluates until it is stopped.
      Path(stall).touch()
      for _ in range(3000):
        evaluator(self.loss, params, batch)
        time.sleep(0.02)
    loss = evaluator(self.loss, params, batch)
    return {"loss": loss.total / loss.count}


def get_config(preset="laptop", **changes):
  config = train.base_config()
  config.update(num_steps=20, batch_size=32, log_every=2, eval_every=10)
  config.update(checkpoint_every=5, steps_per_dispatch=3)
  config.optimizer.update(learning_rate=3e-3, warmup_steps=3, decay_steps=1000)
  config.model = ConfigDict({"width": 512})
  config.data = ConfigDict({"nan_step": 0, "path": ""})
  changes = {key.replace("__", "."): value for key, value in changes.items()}
  return with_preset(config, {"laptop": changes}, preset)


if __name__ == "__main__":
  cli.main("toy", Toy, get_config)

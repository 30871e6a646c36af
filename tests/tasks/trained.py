"""A two-step training run of each kind of task."""

import jax
import numpy as np

import rmc_jax as rmc
from experiments.configs import (
  babi,
  boxworld,
  learning_to_execute,
  lm_text,
  nth_farthest,
)
from rmc_jax import tasks
from tests.tasks.babi_files import write_babi_files

HTML_INJECTION = "</script><img/src=x/onerror=alert(1)>"


def _make_config(kind, directory):
  if kind == "text":
    config = lm_text.get_config("smoke")
    (directory / "text.txt").write_text(f"a {HTML_INJECTION} <b>b</b> c\n" * 200)
    config.data.update(path=str(directory / "text.txt"), tokens="spaces", window=6)
    return config, tasks.Text
  if kind == "babi":
    config = babi.get_config("smoke")
    config.data.update(path=str(write_babi_files(directory / "en-10k")), window=6)
    config.model.rmc.num_read_hops = 2
    return config, tasks.Babi
  config, task = {
    "nth": (nth_farthest.get_config("quick"), tasks.NthFarthest),
    "execute": (learning_to_execute.get_config("smoke"), tasks.LearningToExecute),
    "boxworld": (boxworld.get_config("smoke"), tasks.BoxWorldTask),
  }[kind]
  config.data.update(valid_examples=8, test_examples=8)
  if kind == "boxworld":
    config.env.max_steps = config.learner.unroll = 5
    config.model.encoder.features = 0  # The cells are input rows.
  return config, task


def train_two_steps(kind, directory):
  config, task = _make_config(kind, directory)
  config.update(num_steps=2, batch_size=4, log_every=1)
  config.optimizer.name = "adamw"
  config.model.rmc.update(mem_slots=2, num_heads=2, head_size=4)
  config.model.rmc.num_blocks = 2 if kind == "nth" else 1
  rmc.train.run(task(config), config, directory / "<i>run")
  return directory / "<i>run"


def random_inputs(model, batch_size):
  shape, rng = model.task.input_shape(), np.random.default_rng(0)
  values = rng.random((batch_size, *shape.shape))
  return (values * (4 if shape.dtype == jax.numpy.int32 else 1)).astype(shape.dtype)

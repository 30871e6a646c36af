"""Measures the cost of running a task's model one step at a time."""

import statistics
import time

import jax
import jax.numpy as jnp

from rmc_jax.train.protocols import (
  Exportable,
  StepPredictor,
  find_protocol,
  get_step_input_shape,
)
from rmc_jax.train.task import Task

_MIN_CALL_COUNT = 5
_MIN_TOTAL_SECONDS = 0.2


def measure_step(task: Task, batch_size: int) -> tuple[int, float] | None:
  """Returns the state's bytes and the median seconds of `predict_step`, at batch 1.

  Returns None for a task with no exportable step. `batch_size` is that of `task.init`.
  """
  predictor = find_protocol(task, StepPredictor)
  if not predictor or not find_protocol(task, Exportable):
    return None
  # The latency does not depend on the values, and an initializer takes long to compile.
  shapes, _ = jax.eval_shape(lambda: task.init(jax.random.key(0), batch_size))
  params = jax.tree.map(lambda a: jnp.full(a.shape, 0.01, a.dtype), shapes)
  inputs = jax.tree.map(
    lambda a: jnp.zeros((1, *a.shape), a.dtype), get_step_input_shape(task)
  )
  state, step = predictor.first_state(1), jax.jit(predictor.predict_step)
  jax.block_until_ready(step(params, state, inputs))
  durations: list[float] = []
  deadline = time.perf_counter() + _MIN_TOTAL_SECONDS
  while (start := time.perf_counter()) < deadline or len(durations) < _MIN_CALL_COUNT:
    jax.block_until_ready(step(params, state, inputs))
    durations.append(time.perf_counter() - start)
  return sum(a.nbytes for a in jax.tree.leaves(state)), statistics.median(durations)

"""The compiled training step: the state, and several updates per dispatch."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rmc_jax.train.health import sum_slot_health
from rmc_jax.train.optimizers import Optimizer
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.task import Loss, Mean, Stream, Task
from rmc_jax.typing import PyTree


class State(NamedTuple):
  """The training state, which is all that a checkpoint stores.

  Attributes:
    step: the number of updates made.
    params: the task's parameters.
    optimizer: Optax's state.
    stream: the task's state.
    means: the loss and metrics since the last multiple of `log_every`.
  """

  step: jax.Array
  params: PyTree
  optimizer: PyTree
  stream: Stream
  means: dict[str, Mean]


class Updater:
  """Initializes and updates the training state of one task."""

  def __init__(
    self, task: Task, config: ConfigDict, strategy: ShardingStrategy
  ) -> None:
    self._task, self._config, self._strategy = task, config, strategy
    self.optimizer = Optimizer(**config.optimizer)
    self._transform = self.optimizer.build()
    self._update = jax.jit(self._apply_update)
    self.fed_shapes = jax.tree.map(
      lambda a: jax.ShapeDtypeStruct(
        (config.steps_per_dispatch, config.batch_size, *a.shape[1:]),
        jax.dtypes.canonicalize_dtype(a.dtype),
        sharding=strategy.per_example(axis=1),
      ),
      task.feed(0, range(1), config.batch_size),
    )
    shapes = self._infer_shapes()
    replicated = strategy.replicated()
    self._shardings = State(
      step=replicated,  # type: ignore[arg-type]
      params=jax.tree.map(strategy.for_parameter, shapes.params),
      optimizer=jax.tree.map(strategy.for_parameter, shapes.optimizer),
      stream=Stream(
        jax.tree.map(lambda _: replicated, shapes.stream.shared),
        jax.tree.map(lambda _: strategy.per_example(), shapes.stream.per_example),
      ),
      means=jax.tree.map(lambda _: replicated, shapes.means),
    )
    self.shapes: State = jax.tree.map(
      lambda a, sharding: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding),
      shapes,
      self._shardings,
    )
    self.num_params = sum(leaf.size for leaf in jax.tree.leaves(shapes.params))
    self.dispatch = jax.jit(
      self._run_updates, donate_argnums=0, out_shardings=(self._shardings, replicated)
    )
    self._health = jax.jit(self._sum_health, out_shardings=replicated)

  def init(self) -> State:
    """Returns the initial state, created directly with its shardings."""

    def make_state(key: jax.Array) -> State:
      means = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), self.shapes.means)
      return self._init_state(key)._replace(means=means)

    return jax.jit(make_state, out_shardings=self._shardings)(self.seed)

  @property
  def seed(self) -> Any:
    # An argument, not a constant, so that all seeds share one compiled program.
    return np.uint32(self._config.seed)

  def get_host_data(self, step: int, count: int) -> PyTree:
    """Returns host data for `count` updates after `step`, padded to a dispatch."""
    size = self._config.batch_size
    examples = self._strategy.get_local_examples(size)
    fed = [self._task.feed(step + i, examples, size) for i in range(count)]
    fed += fed[-1:] * (self._config.steps_per_dispatch - count)
    return jax.tree.map(
      lambda shape, *steps: jax.make_array_from_process_local_data(
        shape.sharding, np.stack(steps), shape.shape
      ),
      self.fed_shapes,
      *fed,
    )

  def compute_health(self, state: State) -> dict[str, float]:
    """Returns slot health on the next batch, if the task traces an RMC."""
    if not self._has_traces:
      return {}
    totals = self._health(state, self.get_host_data(int(state.step), 1), self.seed)
    return {name: mean.value for name, mean in jax.device_get(totals).items()}

  @functools.cached_property
  def _has_traces(self) -> bool:
    return bool(self._health.eval_shape(self.shapes, self.fed_shapes, self.seed))

  def _init_state(self, seed: Any) -> State:
    key = jax.random.fold_in(jax.random.key(seed), 0)
    params, stream = self._task.init(key, self._config.batch_size)
    state = State(jnp.int32(0), params, self._transform.init(params), stream, {})
    # Weak types would compile once for a new state and again for a restored one.
    return jax.tree.map(lambda a: jnp.asarray(a).astype(jnp.asarray(a).dtype), state)

  def _infer_shapes(self) -> State:
    def run_first_update(seed: Any, fed: PyTree) -> State:
      state = self._init_state(seed)
      fed = jax.tree.map(lambda a: a[0], fed)
      return state._replace(means=self._update(state, fed, seed).means)

    return jax.eval_shape(run_first_update, self.seed, self.fed_shapes)

  def _run_updates(
    self, state: State, fed: PyTree, seed: Any, count: Any
  ) -> tuple[State, jax.Array]:
    """Runs `count` updates, or stops at a non-finite one and returns false."""

    def body(loop: tuple[Any, State, Any]) -> tuple[Any, State, Any]:
      index, state, _ = loop
      step_data = jax.tree.map(lambda a: a[index], fed)
      new = self._update(state._replace(means={}), step_data, seed)
      finite = jnp.isfinite(new.means["loss"].total + new.means["grad_norm"].total)
      is_new_interval = state.step % self._config.log_every == 0
      means = jax.tree.map(
        lambda old, increment: jnp.where(is_new_interval, 0, old) + increment,
        state.means,
        new.means,
      )
      return index + 1, new._replace(means=means), finite

    _, state, finite = jax.lax.while_loop(
      lambda loop: (loop[0] < count) & loop[2], body, (0, state, jnp.bool(True))
    )
    # A non-finite update affects only the next loss, which a checkpoint may precede.
    for leaf in jax.tree.leaves(state.params):
      finite &= jnp.isfinite(leaf).all()
    return state, finite

  def _next_batch(
    self, state: State, fed: PyTree, seed: Any
  ) -> tuple[PyTree, jax.Array]:
    """Returns the batch of the update after `state`, and the keys for its loss."""
    # One key per example, so that nothing depends on how the batch is sharded.
    key = jax.random.fold_in(jax.random.key(seed), state.step + 1)
    data_keys, loss_keys = jax.random.split(key, (2, self._config.batch_size))
    batch = self._strategy.map_examples(
      lambda shared, local: self._task.next_batch(
        shared[0], Stream(shared[1], local[0]), *local[1:]
      )
    )((state.params, state.stream.shared), (state.stream.per_example, data_keys, fed))
    return batch, loss_keys

  def _sum_health(self, state: State, fed: PyTree, seed: Any) -> dict[str, Mean]:
    batch, _ = self._next_batch(state, jax.tree.map(lambda a: a[0], fed), seed)
    return self._strategy.sum_examples(
      lambda params, microbatch: (
        sum_slot_health(self._task.trace(params, microbatch)),
        None,
      )
    )(state.params, batch)[0]

  def _apply_update(self, state: State, fed: PyTree, seed: Any) -> State:
    """Returns the next state, whose means are those of this update alone."""
    task = self._task
    batch, loss_keys = self._next_batch(state, fed, seed)
    gradient = self._strategy.sum_examples(functools.partial(_compute_gradient, task))
    (grads, loss), per_example = gradient(state.params, (batch, loss_keys))
    grads = jax.tree.map(lambda g: Mean(g, loss.count).value.astype(g.dtype), grads)
    updates, optimizer = self._transform.update(grads, state.optimizer, state.params)
    means = {
      **loss.metrics,
      "loss": Mean(loss.total, loss.count),
      "grad_norm": Mean(optax.tree.norm(grads), 1),
    }
    return State(
      state.step + 1,
      optax.apply_updates(state.params, updates),
      optimizer,
      task.advance(state.stream, batch, loss._replace(per_example=per_example)),
      jax.tree.map(jnp.float32, means),
    )


def split_loss(loss: Loss) -> tuple[Loss, PyTree]:
  """Returns the fields of `loss` that sum over examples, and its `per_example`."""
  sums = jax.tree.map(lambda a: jnp.asarray(a) * 1.0, loss._replace(per_example=None))
  return sums, loss.per_example


def _compute_gradient(
  task: Task, params: PyTree, examples: PyTree
) -> tuple[PyTree, PyTree]:
  def compute_loss(params: PyTree) -> tuple[Any, Loss]:
    loss = task.loss(params, *examples)
    return loss.total, loss

  grads, loss = jax.grad(compute_loss, has_aux=True)(params)
  sums, per_example = split_loss(loss)
  return (grads, sums), per_example

"""IMPALA's actor-critic as a task: each batch is a rollout of parallel environments."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, get_protocol_members, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rmc_jax.envs import Environment, Renderable
from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import MAX_STEPS, TraceExample, Visualizations
from rmc_jax.tasks.base import CellTask
from rmc_jax.tasks.cores import make_core, trace_core, trace_examples
from rmc_jax.tasks.readout import Readout
from rmc_jax.tasks.rl.acting import Actor, Actors, Rollout
from rmc_jax.tasks.rl.agent import Agent, Encoder
from rmc_jax.tasks.rl.animation import encode_gif, to_rgb
from rmc_jax.tasks.rl.config import check_rl_config
from rmc_jax.tasks.rl.episodes import (
  Recording,
  encode_csv,
  record_episode,
  score_episodes,
)
from rmc_jax.tasks.rl.vtrace import vtrace
from rmc_jax.tasks.splits import GeneratedSplits
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_number, check_size


@runtime_checkable
class _SpatialCell(Protocol):
  """A cell whose input is a feature map of `shape`, which must not be flattened."""

  shape: tuple[int, int]


def _infer_observation_spec(env: Environment) -> jax.ShapeDtypeStruct:
  """Returns one observation's shape and dtype, after checking `env`'s interface."""
  if missing := [m for m in get_protocol_members(Environment) if not hasattr(env, m)]:
    raise UsageError(
      f"env has no {' and no '.join(sorted(missing))}. ActorCritic needs an "
      "rmc_jax.envs.Environment, whose actions are discrete; wrap one that has "
      "gymnax's interface in rmc_jax.envs.GymnaxAdapter"
    )
  check_size("env.num_actions", env.num_actions)
  spec = jax.eval_shape(lambda: env.observe(env.reset(jax.random.key(0))))
  if not isinstance(spec, jax.ShapeDtypeStruct):
    raise UsageError(f"env.observe must return one array, got a {type(spec).__name__}")
  return spec


class ActorCritic(CellTask):
  """Trains an agent in `env`, with a config from `rl_config`.

  If `practice` is given, training uses it instead of `env`, and evaluation uses `env`.
  Both must have the same observation shape and actions.
  """

  name = "actor_critic"
  score = "score"
  higher_is_better = True
  reconfigurable_keys = ("learner.bootstrap_truncation",)

  def __init__(
    self, config: ConfigDict, env: Environment, practice: Environment | None = None
  ) -> None:
    check_rl_config(config)
    model, self._learner = config.model, config.learner
    self._observation_spec = _infer_observation_spec(env)
    encoder = Encoder(self._observation_spec.shape, **model.encoder)
    if isinstance(make_core(model), _SpatialCell):
      if not encoder.is_image:
        raise UsageError(
          f"model.core={model.core!r} needs observations [rows, columns, channels], "
          f"got shape {encoder.shape}"
        )
      encoder = encoder.clone(features=0)
    core = make_core(model, input_rank=encoder.output_rank)
    self.env = env
    self.model = Agent(encoder, core, Readout(env.num_actions + 1, **model.readout))
    self._eval_actor = Actor(env, self.model, config.data.max_episode_steps)
    self._train_actor = Actor(practice or env, self.model)
    self._splits = GeneratedSplits(
      config.data, functools.partial(score_episodes, self._eval_actor)
    )

  def reconfigure(self, config: ConfigDict) -> None:
    self._learner = config.learner

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    params_key, key = jax.random.split(key)
    actors = self._train_actor.reset_envs(jax.random.split(key, batch_size))
    observations = jax.vmap(self.env.observe)(actors.states)
    params = self.model.init(params_key, actors.carry, observations)["params"]
    return params, Stream(per_example=actors)

  def feed(self, step: int, examples: range, batch_size: int) -> np.ndarray | None:
    """Returns each example's factor on `learner.entropy_cost`, if that decays."""
    if not (decay_steps := self._learner.entropy_decay_steps):
      return None
    return np.full(len(examples), max(0, 1 - step / decay_steps), np.float32)

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: jax.Array | None
  ) -> tuple[Rollout, Actors]:
    learner = self._learner
    rollout, actors = self._train_actor.collect_rollout(
      params, stream.per_example, keys, learner.unroll, learner.bootstrap_truncation
    )
    return rollout._replace(entropy_scale=fed), actors

  def replay(self, params: PyTree, rollout: Rollout) -> tuple[jax.Array, jax.Array]:
    """Returns the logits and values at each of a rollout's observations."""
    return self.apply_model(params, *rollout[:3], method="unroll")[1:]

  def loss(self, params: PyTree, batch: PyTree, keys: jax.Array | None = None) -> Loss:
    rollout, learner = batch[0], self._learner
    logits, values = self.replay(params, rollout)
    log_policy, dones = jax.nn.log_softmax(logits[:, :-1]), rollout.resets[:, 1:]
    log_probs, behavior_log_probs = (
      jnp.take_along_axis(all_log_probs, rollout.actions[..., None], -1)[..., 0]
      for all_log_probs in (log_policy, jax.nn.log_softmax(rollout.logits))
    )
    # The trace stops at every episode boundary, so a truncated episode's remaining
    # return enters through its last reward.
    rewards = learner.reward_scale * rollout.rewards
    rewards += learner.discount * rollout.bootstrap_values
    targets, advantages = jax.vmap(vtrace, (0, 0, 0, 0, None))(
      values,
      rewards,
      learner.discount * ~dones,
      jnp.exp(log_probs - behavior_log_probs),
      learner.trace_decay,
    )
    value_loss = 0.5 * jnp.square(targets - values[:, :-1]).sum()
    entropy = -(jnp.exp(log_policy) * log_policy).sum()
    entropy_cost = learner.entropy_cost
    if rollout.entropy_scale is not None:
      entropy_cost *= rollout.entropy_scale[0]
    total = learner.value_cost * value_loss - entropy_cost * entropy
    metrics = {
      "score": Mean(rollout.scores.sum(), dones.sum()),
      "entropy": Mean(entropy, dones.size),
      "value_loss": Mean(value_loss, dones.size),
    }
    return Loss(total - (advantages * log_probs).sum(), dones.size, metrics)

  def advance(self, stream: Stream, batch: PyTree, loss: Loss) -> Stream:
    return Stream(per_example=batch[1])

  def trace(self, params: PyTree, batch: PyTree) -> list[Traced]:
    return trace_core(self.replay, params, batch[0])

  def compute_logits(self, params: PyTree, state: jax.Array, inputs: PyTree) -> Any:
    """Returns the last state, and logits [batch, T, actions] for observations."""
    return self.apply_model(params, state, inputs, method="unroll")[:2]

  def predict_step(self, params: PyTree, state: jax.Array, inputs: PyTree) -> PyTree:
    return self.apply_model(params, state, inputs)[:2]

  def input_shape(self) -> jax.ShapeDtypeStruct:
    spec = self._observation_spec
    return spec.update(shape=(self._learner.unroll, *spec.shape))

  def show(self, params: PyTree) -> Visualizations:
    """Visualizes the episode of seed 0."""
    recording = record_episode(self._eval_actor, params, 0)
    inputs = recording.observations[:-1][:MAX_STEPS]
    steps = [str(step) for step in range(len(inputs))]
    images = to_rgb(inputs) if self.model.encoder.is_image else None
    examples = [
      TraceExample("The start of an episode", steps, trace, images)
      for (trace,) in trace_examples(self.predict, params, inputs[None])
    ]
    if not self._has_images:
      return Visualizations(examples)
    title = f"An episode with a score of {recording.scores[-1]:g}"
    return Visualizations(examples, {title: self._encode_gif(recording)})

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Returns means over full episodes, with actions sampled from the policy."""
    loss: Any = self._splits.sum_losses(params, split, evaluator)
    means = {name: mean.value for name, mean in loss.metrics.items()}
    score = loss.total / loss.count
    variance = max(means.pop("square") - score**2, 0) / max(loss.count - 1, 1)
    metrics = {"score": score, "standard_error": variance**0.5}
    return metrics | means | {"episodes": int(loss.count)}

  def sample(
    self, params: PyTree, *, output: str | None = None, seed: int = 0
  ) -> Iterator[str]:
    """Writes one episode to `output`, and reports its score and length.

    The file is a GIF, or a CSV if `env` has neither image observations nor `render`.
    """
    check_number("seed", seed, 0, 2**32)
    recording = record_episode(self._eval_actor, params, seed)
    encode = self._encode_gif if self._has_images else encode_csv
    output = output or f"episode{self._sample_suffix}"
    Path(output).write_bytes(encode(recording))
    score, step_count = recording.scores[-1], len(recording.actions)
    return iter([f"score {score:g} in {step_count} steps: {output}"])

  def get_sample_filename(self, step: int, seed: int) -> str:
    return f"episode-step{step}-seed{seed}{self._sample_suffix}"

  @property
  def _has_images(self) -> bool:
    return self.model.encoder.is_image or isinstance(self.env, Renderable)

  @property
  def _sample_suffix(self) -> str:
    return ".gif" if self._has_images else ".csv"

  def _encode_gif(self, recording: Recording) -> bytes:
    views = recording.observations if self.model.encoder.is_image else None
    return encode_gif(views, recording.boards, recording.scores)

"""Scores full episodes, and records one step by step."""

import functools
import io
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.envs import MetricsProvider, Renderable
from rmc_jax.tasks.rl.acting import Actor, Episodes
from rmc_jax.train.task import Loss, Mean
from rmc_jax.typing import PyTree


class Recording(NamedTuple):
  """An episode of T steps, through its final state.

  Attributes:
    observations: [T + 1, ...].
    boards: the images from `env.render`, [T + 1, ...], or None without that method.
    scores: the sum of the rewards before each observation, [T + 1].
    actions: [T].
  """

  observations: np.ndarray
  boards: np.ndarray | None
  scores: np.ndarray
  actions: np.ndarray


def score_episodes(
  actor: Actor, params: PyTree, keys: jax.Array, valid_mask: jax.Array
) -> Loss:
  """Returns the summed return and the metrics of one episode for each valid key."""
  episodes = actor.run_episodes(params, keys)
  metrics = {"length": episodes.length, "square": jnp.square(episodes.score)}
  if isinstance(actor.env, MetricsProvider):
    metrics = jax.vmap(actor.env.figures)(episodes.states) | metrics
  count = valid_mask.sum()
  means = {name: Mean((v * valid_mask).sum(), count) for name, v in metrics.items()}
  return Loss((episodes.score * valid_mask).sum(), count, means)


def record_episode(actor: Actor, params: PyTree, seed: int) -> Recording:
  """Runs the episode of `seed`."""
  env, keys = actor.env, jax.random.split(jax.random.key(seed), 1)
  step = functools.partial(jax.jit(actor.step_episodes), jax.device_put(params), keys)

  @jax.jit
  def record_step(episodes: Episodes) -> Any:
    episode = jax.tree.map(lambda a: a[0], episodes)
    board = env.render(episode.states) if isinstance(env, Renderable) else None
    return env.observe(episode.states), board, episode.score, episode.last_action

  episodes = jax.jit(actor.start_episodes)(keys)
  steps = [record_step(episodes)]
  while not episodes.done.item():
    steps.append(record_step(episodes := step(episodes)))
  recording = Recording(*jax.tree.map(lambda *a: np.stack(a), *jax.device_get(steps)))
  return recording._replace(actions=recording.actions[1:])


def encode_csv(recording: Recording) -> bytes:
  """Returns a row for each step: its observation, its action and the score after it."""
  step_count = len(recording.actions)
  observations = recording.observations[:-1].reshape(step_count, -1)
  names = [f"observation_{index}" for index in range(observations.shape[1])]
  np.savetxt(
    content := io.BytesIO(),
    np.c_[np.arange(step_count), observations, recording.actions, recording.scores[1:]],
    fmt="%.7g",
    delimiter=",",
    header=",".join(["step", *names, "action", "score"]),
    comments="",
  )
  return content.getvalue()

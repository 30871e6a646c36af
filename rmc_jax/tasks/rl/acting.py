"""Runs the policy: fixed-length rollouts for training, full episodes for evaluation."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rmc_jax.envs.base import (
  Environment,
  TimeLimited,
  step_and_reset,
  update_masked_rows,
)
from rmc_jax.tasks.rl.agent import Agent
from rmc_jax.typing import PyTree

_fold_in = jax.vmap(jax.random.fold_in, (0, None))


class Actors(NamedTuple):
  """The state of a batch of environments before an action. Fields are checkpoint keys.

  Attributes:
    states: the environment states.
    carry: the recurrent state, before the observations of `states`.
    starting: true where the state is the first of its episode.
    score: the sum of the episode's rewards so far.
  """

  states: PyTree
  carry: jax.Array
  starting: jax.Array
  score: jax.Array


class Rollout(NamedTuple):
  """T steps of each environment. Arrays are [batch, T, ...] unless stated.

  Attributes:
    carry: the recurrent state before the first step, [batch, ...].
    observations: [batch, T + 1, ...].
    resets: [batch, T + 1], true at the first observation of an episode.
    actions: the sampled actions.
    logits: the behavior policy's logits.
    rewards: the unscaled rewards.
    scores: the episodic return at a step that ended an episode, and otherwise 0.
    bootstrap_values: the value of the final state at a step that truncated an episode,
      and otherwise 0.
    entropy_scale: [batch], the update's one factor on the entropy cost, or None for 1.
  """

  carry: jax.Array
  observations: jax.Array
  resets: jax.Array
  actions: jax.Array
  logits: jax.Array
  rewards: jax.Array
  scores: jax.Array
  bootstrap_values: jax.Array
  entropy_scale: jax.Array | None = None


class Episodes(NamedTuple):
  """A batch of episodes. An episode's entries are frozen once it is done."""

  states: PyTree
  carry: jax.Array
  done: jax.Array
  score: jax.Array
  length: jax.Array
  last_action: jax.Array


@dataclasses.dataclass(frozen=True)
class Actor:
  """An agent in a batch of independent environments, each with its own random key.

  Attributes:
    env: the environment.
    agent: the policy.
    max_episode_steps: the length at which `step_episodes` ends an episode, or 0.
  """

  env: Environment
  agent: Agent
  max_episode_steps: int = 0

  def reset_envs(self, keys: jax.Array) -> Actors:
    size = len(keys)
    states, carry = jax.vmap(self.env.reset)(keys), self.agent.make_initial_carry(size)
    return Actors(states, carry, jnp.ones(size, bool), jnp.zeros(size, jnp.float32))

  def collect_rollout(
    self,
    params: PyTree,
    actors: Actors,
    keys: jax.Array,
    num_steps: int,
    bootstrap_truncation: bool,
  ) -> tuple[Rollout, Actors]:
    env = self.env

    def step(actors: Actors, time: jax.Array) -> tuple[Actors, Any]:
      states, carry, resets, score = actors
      observations = jax.vmap(env.observe)(states)
      carry, logits, actions, env_keys = self._sample_actions(
        params, carry, observations, resets, keys, time
      )
      new_states, rewards, dones, next_states = step_and_reset(
        env, env_keys, states, actions
      )
      score += rewards
      transition = observations, resets, actions, logits, rewards, score * dones
      truncation = None
      if bootstrap_truncation and isinstance(env, TimeLimited):
        truncated = dones & jax.vmap(env.is_truncated)(states, next_states)
        truncation = truncated, carry, next_states
      return Actors(new_states, carry, dones, score * ~dones), (transition, truncation)

    last, (transitions, truncations) = jax.lax.scan(step, actors, jnp.arange(num_steps))
    observations, resets, actions, logits, rewards, scores = (
      array.swapaxes(0, 1) for array in transitions
    )
    last_observations = jax.vmap(env.observe)(last.states)
    return Rollout(
      carry=actors.carry,
      observations=jnp.concatenate([observations, last_observations[:, None]], 1),
      resets=jnp.column_stack([resets, last.starting]),
      actions=actions,
      logits=logits,
      rewards=rewards,
      scores=scores,
      bootstrap_values=self._compute_bootstrap_values(params, *truncations).T
      if truncations
      else jnp.zeros_like(scores),
    ), last

  def start_episodes(self, keys: jax.Array) -> Episodes:
    states, carry, starting, score = self.reset_envs(_fold_in(keys, 0))
    zeros = jnp.zeros(len(keys), jnp.int32)
    return Episodes(states, carry, ~starting, score, zeros, zeros)

  def step_episodes(self, params: PyTree, keys: jax.Array, old: Episodes) -> Episodes:
    """Advances the episodes by one step. `keys` are those of `start_episodes`."""
    observations = jax.vmap(self.env.observe)(old.states)
    carry, _, actions, env_keys = self._sample_actions(
      params, old.carry, observations, None, keys, 1 + old.length.max()
    )
    states, rewards, dones = jax.vmap(self.env.step)(env_keys, old.states, actions)
    dones |= old.length + 1 == self.max_episode_steps
    new = Episodes(states, carry, dones, old.score + rewards, old.length + 1, actions)
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(old.done, a, b), old, new)

  def run_episodes(self, params: PyTree, keys: jax.Array) -> Episodes:
    return jax.lax.while_loop(
      lambda episodes: ~episodes.done.all(),
      lambda episodes: self.step_episodes(params, keys, episodes),
      self.start_episodes(keys),
    )

  def _compute_bootstrap_values(
    self, params: PyTree, truncated: jax.Array, carries: jax.Array, next_states: PyTree
  ) -> jax.Array:
    """Returns V(next state) where `truncated`, and 0 elsewhere. All are [T, batch].

    The rollout's next observation belongs to a new episode, so the value needs its own
    forward pass, from the recurrent state of the truncated episode.
    """
    mask, *inputs = jax.tree.map(
      lambda a: jax.lax.collapse(a, 0, 2), (truncated, carries, next_states)
    )

    def compute_values(indices: jax.Array) -> jax.Array:
      carry, states = jax.tree.map(lambda a: a[indices], inputs)
      observations = jax.vmap(self.env.observe)(states)
      outputs: Any = self.agent.apply({"params": params}, carry, observations)
      return outputs[2].astype(jnp.float32)

    values = update_masked_rows(mask, compute_values, jnp.zeros_like(mask, jnp.float32))
    return values.reshape(truncated.shape)

  def _sample_actions(
    self,
    params: PyTree,
    carry: jax.Array,
    observations: jax.Array,
    resets: jax.Array | None,
    keys: jax.Array,
    time: jax.Array,
  ) -> Any:
    """Returns the carry, the logits, the sampled actions and keys for `env.step`."""
    carry, logits, _ = self.agent.apply({"params": params}, carry, observations, resets)  # type: ignore[misc]
    action_keys, env_keys = jax.vmap(jax.random.split, out_axes=1)(_fold_in(keys, time))
    actions = jax.vmap(jax.random.categorical)(action_keys, logits)
    return carry, logits, actions, env_keys

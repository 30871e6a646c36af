"""Adapts an environment with gymnax's interface, without importing gymnax."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rmc_jax.errors import UsageError
from rmc_jax.typing import PyTree


class State(NamedTuple):
  """The state of an episode. Fields are checkpoint keys.

  Attributes:
    env_state: the adapted environment's state.
    observation: the last observation, since gymnax returns it only from a transition.
    is_truncated: whether only the time limit ended the episode.
  """

  env_state: PyTree
  observation: jax.Array
  is_truncated: jax.Array


def _flatten_observation(space: Any, observation: PyTree) -> jax.Array:
  """Returns a float vector, in which each value of a `Discrete` space is one-hot."""
  if hasattr(space, "n"):
    return jax.nn.one_hot(observation, space.n).ravel()
  if not hasattr(space, "spaces"):
    return jnp.asarray(observation, float).ravel()
  spaces = space.spaces
  items = spaces.items() if isinstance(spaces, Mapping) else enumerate(spaces)
  return jnp.concatenate([_flatten_observation(s, observation[k]) for k, s in items])


class GymnaxAdapter:
  """Makes an `Environment` of one with gymnax's interface and discrete actions.

  `env.step` may return six values, as since gymnax 1.0, or the earlier five. With five
  the final observation is unavailable, so a time limit counts as termination.

  Observations of a `Box` space are unchanged, except that an image of integers is
  divided by the space's `high`. Those of a `Discrete` space are one-hot, and the parts
  of a `Dict` or `Tuple` are concatenated into one vector.

  Args:
    env: the environment, which may be wrapped.
    params: its parameters; by default `env.default_params`.
  """

  def __init__(self, env: Any, params: Any = None) -> None:
    self._env, self._params = env, env.default_params if params is None else params
    action_space = env.action_space(self._params)
    if not hasattr(action_space, "n"):
      raise UsageError(
        f"env.action_space is a {type(action_space).__name__}, but only a Discrete "
        "space is supported; discretize continuous actions in a wrapper"
      )
    self.num_actions = int(action_space.n)

  def reset(self, key: jax.Array) -> State:
    observation, env_state = self._env.reset(key, self._params)
    return State(env_state, self._encode_observation(observation), jnp.bool(False))

  def step(
    self, key: jax.Array, state: State, action: jax.Array
  ) -> tuple[State, jax.Array, jax.Array]:
    # `step_env` would avoid the automatic reset, but it bypasses gymnax's wrappers.
    observation, env_state, reward, *flags, info = self._env.step(
      key, state.env_state, action, self._params
    )
    terminated, truncated = jnp.bool(flags[0]), jnp.bool(False)
    if len(flags) == 2:
      observation, truncated = info["final_observation"], jnp.bool(flags[1])
    observation = self._encode_observation(observation)
    state = State(env_state, observation, truncated & ~terminated)
    return state, jnp.float32(reward).reshape(()), terminated | truncated

  def is_truncated(self, state: State, next_state: State) -> jax.Array:
    del state
    return next_state.is_truncated

  def observe(self, state: State) -> jax.Array:
    return state.observation

  def _encode_observation(self, observation: PyTree) -> jax.Array:
    if isinstance(observation, jax.Array) and observation.dtype.kind == "f":
      return observation  # Of a `Box`, which an environment need not declare.
    space = self._env.observation_space(self._params)
    if hasattr(space, "n") or hasattr(space, "spaces"):
      return _flatten_observation(space, observation)
    observation = jnp.asarray(observation)
    if observation.ndim == 3 and jnp.issubdtype(observation.dtype, jnp.integer):
      return observation / jnp.max(jnp.asarray(space.high, float))
    return observation

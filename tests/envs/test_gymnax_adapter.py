"""The fakes follow `Environment.step` and the spaces of gymnax 0.0.9 and 1.0.1."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rmc_jax.envs import GymnaxAdapter
from rmc_jax.envs.base import step_and_reset
from rmc_jax.errors import UsageError

KEY = jax.random.key(0)


class Box:
  shape = (1,)


class FakeGymnax:
  """Observes the time. Action 1 terminates, and `params` is the time limit."""

  default_params = 2

  def action_space(self, params):
    return SimpleNamespace(n=2)

  def reset(self, key, params):
    return jnp.zeros(1), 0

  def step(self, key, time, action, params):
    terminated, truncated = action == 1, time + 1 >= params
    info = {"final_observation": jnp.float32([time + 1])}
    time = jnp.where(terminated | truncated, 0, time + 1)
    return jnp.float32([time]), time, 1 + action, terminated, truncated, info


class FiveValueFakeGymnax(FakeGymnax):
  def step(self, *arguments):
    observation, state, reward, terminated, truncated, _ = super().step(*arguments)
    return observation, state, reward, terminated | truncated, {}


def run_actions(env, actions):
  """Returns rewards, dones, truncations, and observations before and after a reset."""

  def step(states, action):
    new_states, *outputs, next_states = step_and_reset(env, KEY[None], states, action)
    observations = env.observe(next_states), env.observe(new_states)
    return new_states, (*outputs, env.is_truncated(states, next_states), *observations)

  outputs = jax.jit(
    lambda actions: jax.lax.scan(step, jax.vmap(env.reset)(KEY[None]), actions)[1]
  )(np.int32(actions)[:, None])
  return [np.ravel(output).tolist() for output in jax.device_get(outputs)]


def test_adapter_keeps_the_final_observation_and_prefers_termination():
  assert run_actions(GymnaxAdapter(FakeGymnax()), [0, 0, 1, 0, 1]) == [
    [1, 1, 2, 1, 2],
    [False, True, True, False, True],
    [False, True, False, False, False],
    [1, 2, 1, 1, 2],
    [1, 0, 0, 1, 0],
  ]


def test_adapter_passes_params_and_never_truncates_with_five_values():
  env = GymnaxAdapter(FiveValueFakeGymnax(), params=3)
  _, dones, truncations, _, observations = run_actions(env, [0, 0, 0, 1])
  assert dones == [False, False, True, True]
  assert not any(truncations)
  assert observations == [1, 2, 0, 0]


DISCRETE = SimpleNamespace(n=3)


@pytest.mark.parametrize(
  ("space", "observation", "expected"),
  [
    (DISCRETE, 2, [0, 0, 1]),
    (SimpleNamespace(high=255), np.uint8([[[0, 255]]]), [[[0, 1]]]),
    (
      SimpleNamespace(spaces={"b": SimpleNamespace(spaces=[DISCRETE]), "a": Box()}),
      {"a": np.int32([[5], [6]]), "b": (1,)},
      [0, 1, 0, 5, 6],
    ),
  ],
)
def test_adapter_encodes_observations_by_their_space(space, observation, expected):
  fake = FakeGymnax()
  fake.observation_space, fake.reset = lambda _: space, lambda *_: (observation, 0)
  env = GymnaxAdapter(fake)
  assert jax.jit(lambda: env.observe(env.reset(KEY)))().tolist() == expected


def test_adapter_rejects_continuous_actions():
  fake = FakeGymnax()
  fake.action_space = lambda _: Box()
  with pytest.raises(UsageError, match="is a Box, but only a Discrete"):
    GymnaxAdapter(fake)

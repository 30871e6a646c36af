"""Recurrent PPO as most JAX code writes it, with a GRU or an RMC as its cell.

    python examples/recurrent_ppo.py rmc

The agent sees one of two cues, waits, and must then name it. Without memory it can win
half of its episodes. `CELLS` is the only difference between the two agents.
"""

import argparse
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import rmc_jax as rmc

CELLS = {
  "gru": lambda: nn.GRUCell(32),
  "rmc": lambda: rmc.RMCCell(mem_slots=2, num_heads=2, head_size=8, flat_carry=True),
}
NUM_ENVS, NUM_STEPS, NUM_UPDATES, NUM_EPOCHS, EPISODE_LENGTH = 64, 16, 60, 3, 5
DISCOUNT, GAE_LAMBDA, CLIP_EPSILON = 0.95, 0.9, 0.2


def make_observation(cue: jax.Array, time: jax.Array) -> jax.Array:
  return jnp.stack(
    [(2.0 * cue - 1) * (time == 0), 1.0 * (time == EPISODE_LENGTH - 1)], -1
  )


class ScannedRNN(nn.Module):
  cell: nn.RNNCellBase

  @nn.compact
  def __call__(self, carry: jax.Array, xs: jax.Array, dones: jax.Array) -> Any:
    def step(cell: Any, carry: jax.Array, inputs: Any) -> Any:
      x, done = inputs
      # The cell's own initial carry: an RMC's is not zeros.
      initial_carry = cell.initialize_carry(jax.random.key(0), x.shape)
      return cell(jnp.where(done[:, None], initial_carry, carry), x)

    scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
    return scan(self.cell, carry, (xs, dones))


class ActorCritic(nn.Module):
  cell: nn.RNNCellBase

  @nn.compact
  def __call__(
    self, carry: jax.Array, observations: jax.Array, dones: jax.Array
  ) -> Any:
    carry, x = ScannedRNN(self.cell)(carry, nn.relu(nn.Dense(32)(observations)), dones)
    x = nn.relu(nn.Dense(32)(x))
    return carry, nn.log_softmax(nn.Dense(2)(x)), nn.Dense(1)(x)[..., 0]


class Transition(NamedTuple):
  observation: jax.Array
  reset: jax.Array
  action: jax.Array
  log_prob: jax.Array
  value: jax.Array
  reward: jax.Array
  done: jax.Array


def select_log_probs(log_probs: jax.Array, actions: jax.Array) -> jax.Array:
  return jnp.take_along_axis(log_probs, actions[..., None], -1)[..., 0]


def compute_gae(batch: Transition, last_value: jax.Array) -> jax.Array:
  def accumulate_advantage(next_step: Any, transition: Transition) -> Any:
    advantage, value = next_step
    discount = DISCOUNT * ~transition.done
    advantage = (
      transition.reward + discount * (value + GAE_LAMBDA * advantage) - transition.value
    )
    return (advantage, transition.value), advantage

  return jax.lax.scan(
    accumulate_advantage, (0 * last_value, last_value), batch, reverse=True
  )[1]


def train(cell: nn.RNNCellBase, key: jax.Array) -> jax.Array:
  """Returns the fraction of successful episodes in each update."""
  network: Any = ActorCritic(cell)
  optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-3))

  def apply_network(params: Any, actor_state: Any) -> Any:
    carry, cue, time = actor_state
    return network.apply(
      params, carry, make_observation(cue, time)[None], (time == 0)[None]
    )

  def compute_loss(
    params: Any, carry: jax.Array, batch: Transition, advantages: jax.Array
  ) -> Any:
    _, log_probs, values = network.apply(params, carry, batch.observation, batch.reset)
    ratio = jnp.exp(select_log_probs(log_probs, batch.action) - batch.log_prob)
    normalized = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    objective = jnp.minimum(
      ratio * normalized, ratio.clip(1 - CLIP_EPSILON, 1 + CLIP_EPSILON) * normalized
    )
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    value_loss = 0.5 * (values - batch.value - advantages) ** 2
    return (value_loss - objective - 0.01 * entropy).mean()

  def run_update(state: Any, key: jax.Array) -> Any:
    params, optimizer_state, actor_state = state

    def step_envs(actor_state: Any, key: jax.Array) -> Any:
      (_, cue, time), (action_key, cue_key) = actor_state, jax.random.split(key)
      carry, (log_probs,), (value,) = apply_network(params, actor_state)
      action = jax.random.categorical(action_key, log_probs)
      done = time == EPISODE_LENGTH - 1
      transition = Transition(
        observation=make_observation(cue, time),
        reset=time == 0,
        action=action,
        log_prob=select_log_probs(log_probs, action),
        value=value,
        reward=1.0 * (done & (action == cue)),
        done=done,
      )
      cue = jnp.where(done, jax.random.randint(cue_key, (NUM_ENVS,), 0, 2), cue)
      return (carry, cue, (time + 1) % EPISODE_LENGTH), transition

    next_actor_state, batch = jax.lax.scan(
      step_envs, actor_state, jax.random.split(key, NUM_STEPS)
    )
    advantages = compute_gae(batch, apply_network(params, next_actor_state)[2][0])

    def run_epoch(_: int, learner: Any) -> Any:
      grads = jax.grad(compute_loss)(learner[0], actor_state[0], batch, advantages)
      updates, optimizer_state = optimizer.update(grads, learner[1])
      return optax.apply_updates(learner[0], updates), optimizer_state

    learner = jax.lax.fori_loop(0, NUM_EPOCHS, run_epoch, (params, optimizer_state))
    return (*learner, next_actor_state), batch.reward.sum() / batch.done.sum()

  params_key, key = jax.random.split(key)
  carry = cell.initialize_carry(params_key, (NUM_ENVS, 32))
  actor_state = carry, jnp.arange(NUM_ENVS) % 2, jnp.zeros(NUM_ENVS, int)
  params = network.init(
    params_key, carry, jnp.zeros((1, NUM_ENVS, 2)), jnp.ones((1, NUM_ENVS))
  )
  state = params, optimizer.init(params), actor_state
  return jax.lax.scan(run_update, state, jax.random.split(key, NUM_UPDATES))[1]


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("cell", choices=CELLS)
  cell = CELLS[parser.parse_args().cell]()
  success_rates = jax.jit(train, static_argnums=0)(cell, jax.random.key(0))
  print(
    f"success rate: {success_rates[0]:.0%} at first, {success_rates[-1]:.0%} at last"
  )

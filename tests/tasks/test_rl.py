import dataclasses
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rmc_jax as rmc
from experiments.configs import boxworld, mini_pacman
from rmc_jax.__main__ import main
from rmc_jax.envs.boxworld import FIRST_COLOR, GEM, NO_LOCK, WALL, BoxWorld
from rmc_jax.errors import UsageError
from rmc_jax.tasks import ActorCritic, BoxWorldTask, MiniPacmanTask
from rmc_jax.tasks.rl import vtrace
from rmc_jax.tasks.rl.episodes import record_episode
from rmc_jax.tasks.rl.practice import make_practice_env
from rmc_jax.train.dry_run import dry_run
from tests.reference import assert_close
from tests.training import ROOT, read_log


@given(st.integers(0, 1000), st.booleans())
def test_vtrace_matches_the_papers_sums(seed, on_policy):
  rng = np.random.default_rng(seed)
  values, rewards = rng.normal(size=8), rng.normal(size=7)
  discounts = 0.9 * (rng.random(7) > 0.2)
  ratios = np.ones(7) if on_policy else np.exp(rng.normal(size=7))
  weights, targets = np.minimum(ratios, 1), values.copy()
  for s in range(7):
    for t in range(s, 7):
      error = weights[t] * (rewards[t] + discounts[t] * values[t + 1] - values[t])
      targets[s] += np.prod(discounts[s:t] * weights[s:t]) * error
  advantages = weights * (rewards + discounts * targets[1:] - values[:-1])
  actual = jax.jit(vtrace)(values, rewards, discounts, ratios)
  assert_close(actual, (targets[:-1], advantages), 1e-5)
  if on_policy:  # Then a target is the n-step return.
    cumulative_discounts = np.cumprod([1, *discounts])
    assert actual[0][0] == pytest.approx(
      cumulative_discounts @ [*rewards, values[-1]], abs=1e-5
    )


@given(st.integers(0, 1000), st.floats(0, 1))
def test_vtrace_targets_are_lambda_returns_on_policy(seed, trace_decay):
  rng = np.random.default_rng(seed)
  values, rewards = rng.normal(size=8), rng.normal(size=7)
  discounts = 0.9 * (rng.random(7) > 0.2)
  cumulative_discounts = np.cumprod([1, *discounts])
  n_step_returns = [
    cumulative_discounts[: n + 1] @ [*rewards[:n], values[n]] for n in range(1, 8)
  ]
  weights = trace_decay ** np.arange(7) * [*[1 - trace_decay] * 6, 1]
  targets, _ = jax.jit(vtrace)(values, rewards, discounts, np.ones(7), trace_decay)
  assert targets[0] == pytest.approx(weights @ n_step_returns, abs=1e-5)


def test_vtrace_stops_gradients():
  ones = jnp.ones(3)
  grads = jax.grad(lambda v, r: sum(vtrace(v, ones, ones, r)).sum(), (0, 1))
  assert not jnp.concatenate(grads(jnp.arange(4.0), ones / 2)).any()


@pytest.mark.parametrize("core", ["rmc", "lstm", "convlstm", "memoryless"])
def test_replay_gives_the_rollouts_logits_across_episode_ends(core):
  config = boxworld.get_config("smoke")
  config.model.core, config.env.max_steps, config.learner.unroll = core, 3, 7
  if core == "rmc":
    config.model.encoder.features = 0  # The cells are input rows.
  task, keys = BoxWorldTask(config), jax.random.split(jax.random.key(0), (2, 2))
  params, stream = jax.jit(task.init, static_argnums=1)(keys[0, 0], 2)
  next_batch = jax.jit(task.next_batch)
  stream = task.advance(stream, next_batch(params, stream, keys[0], None), None)
  rollout, _ = next_batch(params, stream, keys[1], None)
  assert rollout.resets[0].tolist() == [0, 0, 1, 0, 0, 1, 0, 0]
  assert_close(jax.jit(task.replay)(params, rollout)[0][:, :-1], rollout.logits, 1e-5)
  from_initial_state = jax.jit(task.predict)(params, rollout.observations[:, 2:5])
  assert_close(from_initial_state, rollout.logits[:, 2:5], 1e-5)


@dataclasses.dataclass(frozen=True)
class Counter:
  """Gives a reward of 1 per step for 3 steps. Only `terminal` episodes terminate."""

  num_actions = 2

  def reset(self, key):
    return {"time": jnp.int32(0), "terminal": jax.random.bernoulli(key)}

  def step(self, key, state, action):
    return state | {"time": state["time"] + 1}, jnp.float32(1), state["time"] == 2

  def observe(self, state):
    return jnp.float32([[[state["time"] / 3, state["terminal"]]]])


class TimeLimitedCounter(Counter):
  def is_truncated(self, state, next_state):
    return ~next_state["terminal"]


@pytest.mark.parametrize(
  ("env", "enabled", "bootstraps"),
  [
    (TimeLimitedCounter(), True, True),
    (TimeLimitedCounter(), False, False),
    (Counter(), True, False),
  ],
)
def test_loss_bootstraps_from_the_final_state_of_truncated_episodes(
  env, enabled, bootstraps
):
  config = mini_pacman.get_config("smoke")
  config.model.core = "lstm"
  config.learner.update(unroll=6, discount=0.9, reward_scale=0.5)
  if not enabled:
    config.learner.bootstrap_truncation = False
  task, keys = ActorCritic(config, env), jax.random.split(jax.random.key(0), 16)

  @jax.jit
  def compute_loss_and_values():
    params, stream = task.init(keys[0], len(keys))
    batch = task.next_batch(params, stream, keys, None)
    # The two possible episodes, each unrolled through its final state without a reset.
    episodes = jnp.float32([[[[[t / 3, end]]] for t in range(4)] for end in (0, 1)])
    carry = task.first_state(2)
    values = task.model.apply({"params": params}, carry, episodes, method="unroll")[2]
    return task.loss(params, batch), batch[0].observations[:, :6:3, 0, 0, 1], values

  loss, terminal_flags, values = jax.device_get(compute_loss_and_values())
  assert 8 < terminal_flags.sum() < 24  # More truncations than fit in one chunk.
  expected = 0.0
  for terminal in terminal_flags.ravel().astype(int):
    target = values[terminal, 3] if bootstraps and not terminal else 0.0
    for time in (2, 1, 0):
      target = 0.5 + 0.9 * target
      expected += 0.5 * (target - values[terminal, time]) ** 2
  assert loss.metrics["value_loss"].total == pytest.approx(expected, rel=1e-5)
  assert loss.metrics["score"].value == 3


def test_boxworld_task_uses_practice_levels_only_in_training():
  task = BoxWorldTask(boxworld.get_config("laptop"))
  params, stream = jax.jit(task.init, static_argnums=1)(jax.random.key(0), 64)
  trained_on = np.asarray(jax.vmap(task.env.render)(stream.per_example.states))
  assert len(set(trained_on.any(-1).sum((1, 2)))) > 4
  boards = [record_episode(task._eval_actor, params, s).boards[0] for s in range(2)]
  assert [board.any(-1).sum() for board in boards] == [144, 144]


def sample_levels(env, **practice):
  defaults = {"min_side": 12, "fewer_boxes": 0.0, "hue_bias": 0.0}
  reset = jax.jit(jax.vmap(make_practice_env(env, **defaults | practice).reset))
  return jax.device_get(reset(jax.random.split(jax.random.key(0), 2000)))


def test_practice_env_mixes_in_fewer_boxes_and_keeps_room_sizes():
  states = sample_levels(BoxWorld(2, 2, 1, 1, min_side=10), fewer_boxes=0.4)
  has_all_boxes = (states.locks != NO_LOCK).sum(1) == 3
  assert has_all_boxes.mean() == pytest.approx(0.6 + 0.4 / 4, abs=0.03)
  assert set((states.items != WALL).sum(1)) == {100, 121, 144}


@pytest.mark.parametrize("bias", [0.0, 1.5])
def test_practice_env_hue_bias_affects_only_boxed_keys(bias):
  states = sample_levels(BoxWorld(2, 2, 0, 0), hue_bias=bias)
  last = np.roll(states.items == GEM, 1, axis=1)
  first = (states.locks != NO_LOCK) & ~last
  redness = np.cos(2 * np.pi * np.arange(20) / 20)
  loose, boxed = (states.items[lock] - FIRST_COLOR for lock in (first, last))
  assert (loose != boxed).all()
  assert redness[loose].mean() == pytest.approx(0, abs=0.05)
  expected = np.average(redness, weights=np.exp(bias * redness))
  assert redness[boxed].mean() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
  ("name", "value"), [("min_side", 13), ("fewer_boxes", 1.5), ("hue_bias", -1.0)]
)
def test_make_practice_env_names_an_invalid_key(name, value):
  with pytest.raises(UsageError, match=f"practice.{name}"):
    sample_levels(BoxWorld(), **{name: value})


@dataclasses.dataclass(frozen=True)
class Cue:
  """Shows a cue, and rewards naming it two steps later."""

  num_actions = 2

  def reset(self, key):
    return jax.random.randint(key, (), 0, 2), jnp.int32(0)

  def step(self, key, state, action):
    done = state[1] == 2
    return (state[0], state[1] + 1), jnp.float32(done & (action == state[0])), done

  def observe(self, state):
    return jnp.float32([[[jnp.where(state[1] == 0, state[0], 0.5), state[1] == 2, 0]]])

  render = observe

  def figures(self, state):
    return {}


@pytest.mark.slow
@pytest.mark.parametrize(("core", "score"), [("rmc", 1), ("memoryless", 0.5)])
def test_actor_critic_learns_a_cue_only_with_memory(tmp_path, core, score):
  config = mini_pacman.get_config("smoke")
  config.update(num_steps=80, batch_size=32)
  config.learner.update(unroll=5, reward_scale=1.0)
  config.optimizer.update(name="adamw", learning_rate=3e-3)
  config.model.core, config.data.valid_examples = core, 1000
  result = rmc.train.run(ActorCritic(config, Cue()), config, tmp_path)
  assert result["score"] == pytest.approx(score, abs=0.05)
  assert (result["episodes"], result["length"]) == (1000, 3)
  variance = result["score"] * (1 - result["score"]) / 999
  assert result["standard_error"] == pytest.approx(variance**0.5)


@pytest.mark.slow
def test_actor_critic_resumes_exactly_and_samples_a_gif(tmp_path, capsys):
  def train(name, steps):
    config = mini_pacman.get_config("smoke")
    config.update(num_steps=steps, batch_size=8, log_every=1, eval_every=2)
    config.data.update(valid_examples=8, test_examples=8)
    config.env.max_steps, config.optimizer.name = 30, "adamw"
    # A fixed schedule, or the shorter run would decay sooner.
    config.optimizer.update(warmup_steps=20, constant_steps=100, decay_steps=80)
    rmc.train.run(MiniPacmanTask(config), config, tmp_path / name)

  for name, steps in (("uninterrupted", 4), ("resumed", 2), ("resumed", 4)):
    train(name, steps)
  assert read_log(tmp_path / "resumed") == read_log(tmp_path / "uninterrupted")
  main(["sample", str(tmp_path / "uninterrupted"), "--seed=3"])
  _, _, _, steps, _, file = capsys.readouterr().out.split()
  with Image.open(file) as gif:
    assert gif.n_frames == int(steps) + 1
    view = gif.convert("RGB").crop((12, 20, 222, 230))
    assert view.getpixel((105, 105)) == (0, 255, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
  ("make_task", "config"),
  [
    (BoxWorldTask, boxworld.get_config("paper")),
    (MiniPacmanTask, mini_pacman.get_config("paper", "full")),
  ],
  ids=["boxworld", "mini_pacman"],
)
def test_paper_presets_lower_for_a_tpu_pod(make_task, config):
  assert "lowered for 8 tpu" in dry_run(make_task(config), config, 8, "tpu")


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", "rmc"])
def test_ppo_example_learns_with_either_cell(cell):
  example = runpy.run_path(str(ROOT / "examples/recurrent_ppo.py"))
  success_rates = jax.jit(example["train"], static_argnums=0)(
    example["CELLS"][cell](), jax.random.key(0)
  )
  assert success_rates[0] < 0.65
  assert success_rates[-1] > 0.95

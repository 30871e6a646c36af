"""`ActorCritic` with its default config, in environments that are not the paper's."""

import dataclasses
import io
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from experiments.configs import t_maze
from rmc_jax.__main__ import main
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks import ActorCritic, TMazeTask
from rmc_jax.tasks.rl import rl_config
from rmc_jax.tasks.rl.agent import Encoder
from rmc_jax.tasks.rl.animation import encode_gif
from rmc_jax.tasks.rl.t_maze import sample_length
from rmc_jax.train import Loss, Mean, cli
from rmc_jax.train.evaluation import ShardedEvaluator
from rmc_jax.train.sharding import ShardingStrategy
from tests.envs.test_gymnax_adapter import FakeGymnax

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Clock:
  """Observes the time, rewards the action's index, and never ends an episode."""

  shape: tuple = ()
  dtype: type = np.int32
  num_actions = 3

  def reset(self, key):
    return jnp.int32(0)

  def step(self, key, time, action):
    return time + 1, action, time < 0

  def observe(self, time):
    return jnp.full(self.shape, time, self.dtype)


def make_config(changes):
  config = rl_config()
  config.update_from_flattened_dict(changes)
  return config


@pytest.mark.parametrize(
  ("observation", "expected"),
  [
    (np.float32([-7.5, 300]), [-7.5, 300]),
    (np.int32(9), [9]),
    (np.uint8([[200], [3]]), [200, 3]),
    (np.array([True, False]), [1, 0]),
    # An image's cell is a row, which ends with its coordinates.
    (np.uint8([[[0, 1]]]), [[-1, 1, -1, -1]]),
    (np.float32([[[0, 0.2, 1]]]), [[-1, -0.6, 1, -1, -1]]),
    (np.array([[[False, True]]]), [[-1, 1, -1, -1]]),
  ],
)
def test_encoder_scales_only_images(observation, expected):
  encoder = Encoder(observation.shape, (), 0)
  (actual,) = jax.jit(encoder.apply)({}, observation[None])
  assert actual.dtype == np.float32
  np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
  ("env", "features", "core"),
  [(Clock((2, 3), np.float32), 0, "rmc"), (Clock((4, 4, 1), np.uint8), 8, "gru")],
)
def test_actor_critic_traces_its_loss_and_prediction(env, features, core):
  config = make_config({"model.core": core, "model.encoder.features": features})
  task = ActorCritic(config, env)

  def compute_outputs():
    params, stream = task.init(KEY, 5)
    batch = task.next_batch(params, stream, jax.random.split(KEY, 5), None)
    inputs = task.check_inputs(batch[0].observations, ("batch", "T"))
    return task.loss(params, batch).total, task.predict(params, inputs)

  loss, logits = jax.eval_shape(compute_outputs)
  assert (loss.shape, logits.shape) == ((), (5, 65, 3))


def test_max_episode_steps_ends_evaluation_and_the_csv_sample(tmp_path):
  changes = {"data.max_episode_steps": 7, "data.valid_examples": 4}
  task = ActorCritic(make_config(changes | {"model.core": "memoryless"}), Clock())
  params, _ = jax.jit(task.init, static_argnums=1)(KEY, 1)
  evaluator = ShardedEvaluator(ShardingStrategy.on_all_devices(None))
  assert task.evaluate(params, "valid", evaluator)["length"] == 7
  file = tmp_path / task.get_sample_filename(0, 0)
  (message,) = task.sample(params, output=str(file))
  rows = np.genfromtxt(file, delimiter=",", names=True)
  assert file.suffix == ".csv"
  assert rows["observation_0"].tolist() == rows["step"].tolist() == [*range(7)]
  assert rows["score"].tolist() == rows["action"].cumsum().tolist()
  assert message.startswith(f"score {rows['action'].sum():g} in 7 steps")


def test_entropy_cost_decays_linearly_to_zero():
  changes = {"model.core": "memoryless", "learner.unroll": 2}
  changes |= {"learner.entropy_cost": 2.0, "learner.entropy_decay_steps": 8}
  task = ActorCritic(make_config(changes), Clock())

  @jax.jit
  def compute_loss(fed):
    params, stream = task.init(KEY, 2)
    return task.loss(
      params, task.next_batch(params, stream, jax.random.split(KEY), fed)
    )

  losses = [compute_loss(task.feed(step, range(2), 2)) for step in (0, 2, 8, 100)]
  entropy = losses[0].metrics["entropy"].total
  costs = [(losses[-1].total - loss.total) / entropy for loss in losses]
  np.testing.assert_allclose(costs, [2, 1.5, 0, 0], atol=1e-5)


def test_encode_gif_draws_a_grayscale_view_without_a_board():
  views = np.float32([0.2, 1]).reshape(2, 1, 1, 1)
  with Image.open(io.BytesIO(encode_gif(views, None, np.zeros(2)))) as gif:
    assert gif.n_frames == 2
    assert gif.convert("RGB").getpixel((100, 100)) == (51, 51, 51)


class DictClock(Clock):
  def observe(self, time):
    return {"time": time}


@pytest.mark.parametrize(
  ("env", "changes", "message"),
  [
    (FakeGymnax(), {}, "no num_actions and no observe.*discrete.*GymnaxAdapter"),
    (DictClock(), {}, "env.observe must return one array, got a dict"),
    (Clock(), {"model.core": "convlstm"}, r"'convlstm' needs .* shape \(\)"),
    (Clock((4,)), {"model.encoder.convolutions": ((8, 3, 1),)}, r"shape \(4,\)"),
    (Clock(), {"learner.trace_decay": 1.5}, "learner.trace_decay"),
  ],
)
def test_actor_critic_names_an_unsupported_environment_or_key(env, changes, message):
  with pytest.raises(UsageError, match=message):
    ActorCritic(make_config(changes), env)


def test_sample_length_has_the_documented_distribution():
  keys = jax.random.split(KEY, 20_000)
  lengths = jax.jit(jax.vmap(lambda key: sample_length(key, 2, 6)))(keys)
  weights = np.array([0, 0, *(1 / (n * (n + 1)) for n in range(2, 7))])
  frequencies = np.bincount(lengths) / len(keys)
  np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.01)


@pytest.mark.parametrize(
  ("solved", "longest", "count"),
  [((94, 100, 100), 0, 1), ((95, 94, 100), 3, 2), ((100, 100, 95), 20, 3)],
)
def test_t_maze_evaluation_stops_at_the_first_unsolved_corridor(solved, longest, count):
  config = t_maze.get_config()
  config.data.corridors = (20, 3, 7)
  solved_by_length = dict(zip((3, 7, 20), solved, strict=True))

  def evaluator(function, params_and_length, batch):
    return Loss(0, 100, {"solved": Mean(solved_by_length[params_and_length[1]], 100)})

  evaluator.round_up = int
  assert TMazeTask(config).evaluate(None, "test", evaluator) == {
    "longest_corridor": longest,
    "corridors": [3, 7, 20][:count],
    "solved_by_corridor": [n / 100 for n in solved[:count]],
  }


@pytest.mark.parametrize(
  ("key", "value"),
  [("data.corridors", ()), ("data.corridors", (5, 0)), ("practice.max_length", 0)],
)
def test_t_maze_task_names_an_invalid_key(key, value):
  config = t_maze.get_config()
  config.update_from_flattened_dict({key: value})
  with pytest.raises(UsageError, match=key):
    TMazeTask(config)


@pytest.mark.slow
def test_t_maze_smoke_preset_learns_evaluates_and_samples(tmp_path, capsys):
  flags = "--config=smoke", f"--workdir={tmp_path}", "--config.model.core=gru"
  cli.main("t_maze", TMazeTask, t_maze.get_config, flags)
  assert RunDir(tmp_path).read_result()["longest_corridor"] == 10
  assert "solved by corridor" in (tmp_path / "report.html").read_text("utf-8")
  capsys.readouterr()
  main(["evaluate", str(tmp_path)])
  assert json.loads(capsys.readouterr().out)["longest_corridor"] == 10
  main(["sample", str(tmp_path)])
  _, score, _, steps, _, file = capsys.readouterr().out.split()
  assert float(score) > 3
  with Image.open(file) as gif:
    assert gif.n_frames == int(steps) + 1

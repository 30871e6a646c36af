import math

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from experiments.configs.nth_farthest import get_config
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks.curriculum import Curriculum
from rmc_jax.tasks.nth_farthest import NthFarthest, Stage, sample_example
from rmc_jax.tasks.readout import SlotHead
from rmc_jax.train import Stream


def solve(inputs, count):
  """Returns the answer, by brute force from the inputs alone."""
  vectors = {}
  for row in inputs.tolist():
    label, n, m = np.reshape(row[-3 * count :], (3, count))
    if label.any():
      vectors[label.argmax()], question = row[: -3 * count], (n.argmax(), m.argmax())
  n, m = question
  return sorted(vectors, key=lambda label: -math.dist(vectors[label], vectors[m]))[n]


def sample_examples(size, *arguments):
  keys = jax.random.split(jax.random.key(0), size)
  return jax.device_get(
    jax.jit(jax.vmap(lambda key: sample_example(key, *arguments)))(keys)
  )


def test_reference_solver_matches_a_worked_example():
  for n, answer in enumerate([2, 0, 1, 3]):
    codes = np.eye(4)[[[label, n, 3] for label in (2, 0, 3, 1)]].reshape(4, 12)
    assert solve(np.column_stack([[0.9, -0.5, 0.1, 0.4], codes]), 4) == answer


@pytest.mark.parametrize(
  ("count", "dimension", "stage"),
  [
    (8, 16, None),
    (2, 1, None),
    (8, 16, Stage(3, 2, 1)),
    (8, 16, Stage(5, 4, 3, 0.5)),
  ],
)
def test_sample_example_targets_match_a_brute_force_solver(count, dimension, stage):
  examples = sample_examples(1000, count, dimension, stage)
  assert examples.inputs.shape == (1000, count, dimension + 3 * count)
  assert [solve(x, count) for x in examples.inputs] == examples.target.tolist()
  if stage:
    assert set(examples.target) == set(range(stage.objects))
    assert set(examples.rank) == set(range(stage.ranks))
    assert set(examples.length) == {stage.objects}
    assert not examples.inputs[:, :, stage.coordinates : dimension].any()


def test_sample_example_is_uniform_and_repeats_its_question():
  inputs = sample_examples(8000, 8, 16).inputs
  vectors, labels, question = np.split(inputs, [16, 24], -1)
  assert np.abs(vectors).max() <= 1
  assert (vectors.mean(), vectors.var()) == pytest.approx((0, 1 / 3), abs=0.005)
  assert (labels.sum(1) == 1).all()
  assert (question == question[:, :1]).all()
  np.testing.assert_allclose(inputs[..., 16:].mean(0), 1 / 8, atol=0.015)


def test_sample_example_oversamples_near_ties_as_documented():
  def sample_margins(close_calls):
    examples = sample_examples(20_000, 4, 8, Stage(4, 8, 4, close_calls))
    vectors, labels, _, m = np.split(examples.inputs, [8, 12, 16], -1)
    reference = (vectors * (labels * m).sum(-1, keepdims=True)).sum(1, keepdims=True)
    distances = -np.sort(-np.square(vectors - reference).sum(-1))
    target_distances = np.take_along_axis(distances, examples.rank[:, None], 1)
    return np.sort(np.abs(distances - target_distances))[:, 1]

  a, b = np.random.default_rng(0).uniform(-1, 1, (2, 20_000, 8))
  deviation = np.square(a - b).sum(-1).std()
  uniform, close = sample_margins(0.0), sample_margins(1.0)
  weights = 1 / (1 + np.square(uniform / deviation))
  # Not exactly, since weights are compared only within one set of vectors.
  assert close.mean() == pytest.approx(np.average(uniform, weights=weights), rel=0.1)
  assert close.mean() < 0.8 * uniform.mean()


@pytest.mark.parametrize("stage", [Stage(8, 2, 8), Stage(8, 2, 1), Stage(4, 2, 3)])
def test_compute_chance_accuracy_matches_a_blind_predictor(stage):
  examples = sample_examples(20_000, 8, 2, stage)
  m = examples.inputs[:, 0, -8:].argmax(-1)
  guesses = np.where(examples.rank == stage.objects - 1, m, (m + 1) % stage.objects)
  assert np.mean(guesses == examples.target) == pytest.approx(
    stage.compute_chance_accuracy(), abs=0.01
  )


def test_curriculum_floors_exceed_the_accuracy_of_ranking_by_norm():
  task = NthFarthest(get_config())
  floors = dict(zip(task._stages, task._curriculum.floors, strict=True))
  for stage in (stage for stage in floors if stage.coordinates == 16):
    examples = sample_examples(5000, 8, 16, stage)
    vectors, labels, _, m = np.split(examples.inputs, [16, 24, 32], -1)
    norms = np.square(vectors).sum(-1) * (1 - (labels * m).sum(-1))
    steps = np.take_along_axis(np.argsort(-norms), examples.rank[:, None], 1)
    guesses = np.take_along_axis(labels.argmax(-1), steps, 1)[:, 0]
    assert 1 / 7 < np.mean(guesses == examples.target) < floors[stage]


def simulate_curriculum(accuracies):
  curriculum = Curriculum((0.8, 0.8), (0.3, 0.3, 0.3), window=2, patience=4)
  level, stages = curriculum.make_initial_level(), ""
  for accuracy in accuracies:
    level = curriculum.advance(level, accuracy)
    stages += str(level.stage)
  return stages


def test_curriculum_advances_on_the_window_mean_until_the_last_stage():
  assert simulate_curriculum([1.0, 0.0] + [0.9] * 10) == "000112222222"


def test_curriculum_advances_above_the_floor_after_a_timeout():
  assert simulate_curriculum([0.7] * 9) == "000111122"


def test_curriculum_never_advances_below_the_floor():
  assert simulate_curriculum([0.2] * 9) == "000000000"


def test_curriculum_reverts_until_the_accuracy_recovers():
  assert (
    simulate_curriculum([0.9] * 10 + [0.2] * 6 + [0.9] * 4) == "01122222222111100112"
  )


@pytest.mark.parametrize(("count", "dimension"), [(4, 3), (10, 32)])
def test_next_batch_follows_an_overridden_size_at_every_stage(count, dimension):
  config = get_config()
  config.data.update(num_vectors=count, dimension=dimension)
  config.curriculum.close_calls = 1000.0  # Otherwise the last rank is rarely sampled.
  task, keys = NthFarthest(config), jax.random.split(jax.random.key(0), 200)
  next_batch = jax.jit(lambda level: task.next_batch(None, Stream(level), keys, None))
  level = Curriculum((), (), 1, 1).make_initial_level()
  for stage in range(len(config.curriculum.stages) + 1):
    batch = jax.device_get(next_batch(level._replace(stage=stage)))
    assert [solve(x, count) for x in batch.inputs] == batch.target.tolist()
  assert set(batch.rank) == set(range(count))
  assert batch.inputs[..., :dimension].all()


@pytest.mark.slow
@pytest.mark.parametrize("core", ["rmc", "lstm"])
def test_nth_farthest_learns_and_its_metrics_match_predictions(tmp_path, core):
  config = get_config("smoke")
  config.update(num_steps=100, batch_size=32)
  config.data.update(num_vectors=2, valid_examples=10, test_examples=701)
  config.model.core = core
  config.curriculum.update(stages=(), close_calls=0.0)
  result = rmc.train.run(NthFarthest(config), config, tmp_path)
  assert result["examples"] == 701
  assert min(result["accuracy_by_rank"]) > 0.95
  assert result["accuracy_without_comparing"] == 1
  assert ("slot_similarity" in RunDir(tmp_path).read_metrics()[0]) == (core == "rmc")
  examples = sample_examples(200, 2, config.data.dimension)
  answers = rmc.load(tmp_path).predict(examples.inputs).argmax(-1)
  assert np.mean(answers == examples.target) > 0.95


def test_slot_head_applies_one_mlp_to_each_slot():
  head = SlotHead(slot_count=3, features=2, width=5)
  memory = np.random.default_rng(0).standard_normal((4, 3 * 6), np.float32)
  outputs, variables = jax.jit(head.init_with_output)(jax.random.key(0), memory)
  u, w, v = (variables["params"][n]["kernel"] for n in ("hidden", "linear", "output"))
  expected = [s @ w + np.maximum(s @ u, 0) ** 2 @ v for s in np.split(memory, 3, 1)]
  np.testing.assert_allclose(outputs, np.hstack(expected), atol=1e-5)

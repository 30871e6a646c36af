"""Trained ranking models answer a user's questions, and reject other inputs."""

import csv
import io
import math

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import rmc_jax as rmc
from experiments.configs import line_farthest
from rmc_jax.__main__ import main
from rmc_jax.errors import UsageError
from rmc_jax.tasks import LineFarthest
from rmc_jax.tasks.nth_farthest import questions

VECTORS = np.random.default_rng(0).uniform(-1, 1, (8, 16))
LABELS = ["Oslo", "Łódź", "01", "1", "NA", "f", "g", "h"]


@pytest.fixture(scope="module")
def model():
  return rmc.load("pretrained:nth_farthest")


def solve_by_brute_force(vectors, n, m):
  order = sorted(range(len(vectors)), key=lambda i: -math.dist(vectors[i], vectors[m]))
  return order[n - 1]


def test_answer_questions_matches_brute_force_in_other_units(model):
  rng = np.random.default_rng(1)
  vectors = rng.normal(1000, 50, (512, 8, 16))
  n, m = rng.integers(1, 9, 512), rng.integers(8, size=512)
  answer = model.task.answer_questions(model.params, vectors, n, m)
  expected = list(map(solve_by_brute_force, vectors, n, m, strict=True))
  assert answer.exact.tolist() == expected
  assert np.mean(answer.prediction == expected) > 0.88


@hypothesis.given(st.integers(0, 999), st.integers(1, 5), st.integers(-200, 200))
def test_normalize_vectors_preserves_ranks_at_any_scale(seed, dimension, exponent):
  vectors = np.random.default_rng(seed).lognormal(size=(1, 5, dimension))
  normalized = questions.normalize_vectors(vectors * 10.0**exponent)
  np.testing.assert_allclose(normalized, questions.normalize_vectors(vectors), 0, 1e-9)
  for n in range(1, 6):
    expected = solve_by_brute_force(vectors[0], n, 2)
    assert solve_by_brute_force(normalized[0], n, 2) == expected


@pytest.mark.parametrize(
  ("vectors", "n", "m", "message"),
  [
    (VECTORS[:6], 1, 0, r"8 vectors of 16 coordinates, got shape \(6, 16\)"),
    (VECTORS[:, :3], 1, 0, r"got shape \(8, 3\)"),
    (np.where(np.eye(8, 16, 1), np.nan, VECTORS), 1, 0, r"vectors\[0, 1\] must be"),
    ([[1], [2, 3]], 1, 0, "array of real numbers"),
    (VECTORS, 0, 0, "n must be an integer from 1 to 8, got 0"),
    (VECTORS, 1.5, 0, "n must be an integer from 1 to 8, got 1.5"),
    (VECTORS, 1, [0, 8], "m must be an integer from 0 to 7, got 8"),
    (VECTORS, [1, 2], [0, 1, 2], "must broadcast"),
  ],
)
def test_answer_questions_rejects_an_untrained_question(model, vectors, n, m, message):
  with pytest.raises(UsageError, match=message):
    model.task.answer_questions(model.params, vectors, n, m)


def replace_values(inputs, index, values):
  inputs = np.array(inputs)
  inputs[0][index] = values
  return inputs


INPUTS = questions.encode_questions(VECTORS[None], np.array([2]), np.array([3]))


@pytest.mark.parametrize(
  ("inputs", "message"),
  [
    (INPUTS[:, :6], "sequences of 8 steps, one for each vector, got 6"),
    (replace_values(INPUTS, np.s_[6:], 0), r"inputs\[0, 6\] must have a one-hot label"),
    (replace_values(INPUTS, np.s_[:, 24:32], 0), "a one-hot n of size 8"),
    (replace_values(INPUTS, np.s_[:, 32:], 0), "a one-hot m of size 8"),
    (replace_values(INPUTS, 1, INPUTS[0, 0]), "each label exactly once"),
    (replace_values(INPUTS, np.s_[1, 32:], np.eye(8)[0]), "the same n and m"),
    (replace_values(INPUTS, (2, 5), 7), r"inputs\[0, 2, 5\] is 7, but"),
    (replace_values(INPUTS, (2, 5), np.nan), r"inputs\[0, 2, 5\] is nan, but"),
  ],
)
def test_predict_rejects_an_untrained_question(model, inputs, message):
  with pytest.raises(UsageError, match=message):
    model.predict(inputs)


def test_step_and_traced_calls_reject_an_untrained_question(model):
  with pytest.raises(UsageError, match="coordinates from -1 to 1"):
    model.predict_step(model.first_state(1), replace_values(INPUTS[:, 0], 0, 2))
  with pytest.raises(UsageError, match="8 steps"):
    jax.eval_shape(model.task.predict, model.params, INPUTS[:, :6])


def test_check_inputs_warns_about_inputs_without_codes(model):
  with pytest.warns(UserWarning, match="answer no question"):
    model.task.check_inputs(np.zeros((1, 8, 40)), ("batch", "T"))


def test_line_farthest_checks_its_codes():
  task, axes = LineFarthest(line_farthest.get_config()), ("batch", "T")
  inputs = np.c_[np.linspace(-1, 1, 7), np.eye(7, 9), np.arange(7) == 6][None]
  np.testing.assert_allclose(task.check_inputs(inputs, axes), inputs, 1e-6)
  for invalid, message in [
    (inputs[:, 2:], "sequences of 7 steps"),
    (inputs[:, ::-1], "each label exactly once"),
    (replace_values(inputs, 6, inputs[0, 0]), "a rank at its last step"),
    (replace_values(inputs, (6, -1), 0), "a flag that is 1 only with a rank"),
    (replace_values(inputs, (0, 0), 31), "coordinates from -1 to 1"),
  ]:
    with pytest.raises(UsageError, match=message):
      task.check_inputs(invalid, axes)


def write_vectors(file, labels=LABELS):
  rows = [["label", *(f"x{index}" for index in range(16))]]
  rows += [[label, *map(str, row)] for label, row in zip(labels, VECTORS, strict=False)]
  file.write_text("".join(",".join(row) + "\n" for row in rows), "utf-8")
  return file


def test_predict_command_answers_in_the_labels_of_the_file(tmp_path, capsys):
  file = write_vectors(tmp_path / "vectors.csv")
  main(["predict", "pretrained:nth_farthest", str(file), "--n=1", "--m=01"])
  (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
  assert (row["n"], row["m"]) == ("1", "01")
  assert (
    row["prediction"] == row["exact"] == LABELS[solve_by_brute_force(VECTORS, 1, 2)]
  )


def test_predict_file_answers_every_question_by_default(model, tmp_path):
  np.save(tmp_path / "vectors.npy", VECTORS)
  rows = model.predict_file(tmp_path / "vectors.npy").to_pylist()
  assert [(row["m"], row["n"], row["exact"]) for row in rows] == [
    (str(m), n, str(solve_by_brute_force(VECTORS, n, m)))
    for m in range(8)
    for n in range(1, 9)
  ]
  assert np.mean([row["prediction"] == row["exact"] for row in rows]) > 0.8


@pytest.mark.parametrize(
  ("labels", "options", "message"),
  [
    (LABELS[:6], {}, r"vectors.csv: the model was trained on 8 vectors"),
    (["a", "b", "a"], {}, "row 4, column 'label': 'a' is a duplicate"),
    (["a", ""], {}, "row 3, column 'label': the label is missing"),
    (LABELS, {"m": "Bergen"}, "m must be one of 'Oslo'"),
    (LABELS, {"n": 9}, "n must be an integer from 1 to 8, got 9"),
  ],
)
def test_predict_file_names_the_cause(model, tmp_path, labels, options, message):
  with pytest.raises(UsageError, match=message):
    model.predict_file(write_vectors(tmp_path / "vectors.csv", labels), **options)


def test_load_rejects_an_unknown_pretrained_model():
  with pytest.raises(UsageError, match="one of 'babi', 'nth_farthest', got 'nth'"):
    rmc.load("pretrained:nth")

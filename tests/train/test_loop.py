"""The run's directory, resuming, and faults that need no second process."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
from tensorboardX.proto import event_pb2

import rmc_jax as rmc
from rmc_jax.config.records import FORMAT
from rmc_jax.errors import Interrupted, TrainingError, UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.train import checkpoints
from tests.toy import Toy, get_config
from tests.training import (
  assert_identical,
  make_signaling_task,
  read_files,
  read_log,
  train,
)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
  workdir = tmp_path_factory.mktemp("uninterrupted")
  train(workdir)
  return workdir


@pytest.fixture
def run_copy(uninterrupted, tmp_path):
  return shutil.copytree(uninterrupted, tmp_path / "copy")


def test_run_writes_the_documented_files(uninterrupted):
  record = json.loads((uninterrupted / "config.json").read_text())
  assert (record["format"], record["task"]) == (FORMAT, "toy")
  assert record["config"] == json.loads(get_config().to_json())
  assert "jax" in record["versions"]
  rows = RunDir(uninterrupted).read_metrics()
  assert [row["step"] for row in rows] == list(range(2, 21, 2))
  assert [row["step"] for row in rows if "valid/loss" in row] == [10, 20]
  assert rows[-1]["loss"] < 0.3 * rows[0]["loss"]
  assert 0 < rows[0]["seconds"] < rows[-1]["seconds"]
  assert RunDir(uninterrupted).list_checkpoint_steps() == [10, 15, 20]
  result = json.loads((uninterrupted / "result.json").read_text())
  assert (result["step"], result["best_step"]) == (20, 20)
  assert result["loss"] == rmc.load(uninterrupted, Toy(get_config())).evaluate()["loss"]
  assert "plotly" in (uninterrupted / "report.html").read_text("utf-8")


def test_run_writes_losses_to_tensorboard(uninterrupted):
  (file,) = (uninterrupted / "tensorboard").iterdir()
  data, actual = file.read_bytes(), []
  while data:  # A record is its length, a checksum, the event and another checksum.
    size = int.from_bytes(data[:8], "little")
    event, data = event_pb2.Event.FromString(data[12 : 12 + size]), data[16 + size :]
    actual += [
      (event.step, v.simple_value) for v in event.summary.value if v.tag == "loss"
    ]
  assert actual == [(row["step"], row["loss"]) for row in read_log(uninterrupted)]


def test_run_logs_the_mean_over_each_interval(uninterrupted, tmp_path):
  train(tmp_path, log_every=1, steps_per_dispatch=1)
  errors = np.reshape([row["error"] for row in read_log(tmp_path)], (10, 2))
  np.testing.assert_allclose(
    errors.mean(1), [r["error"] for r in read_log(uninterrupted)], 1e-5
  )


def test_run_extends_a_run_in_a_relative_directory(
  uninterrupted, tmp_path, monkeypatch
):
  monkeypatch.chdir(tmp_path)
  first = train("my runs/é", num_steps=10)
  assert train("my runs/é")["seconds"] > first["seconds"]
  assert_identical("my runs/é", uninterrupted)


def test_run_does_not_modify_a_complete_run(run_copy):
  before = read_files(run_copy)
  assert train(run_copy) == json.loads(before[run_copy / "result.json"])
  assert read_files(run_copy) == before


def test_run_resumes_exactly_from_every_step(tmp_path):
  overrides = {"optimizer__name": "soap", "optimizer__refresh_every": 2, "num_steps": 7}
  overrides |= {"log_every": 3, "steps_per_dispatch": 1, "model__width": 512}
  train(tmp_path / "uninterrupted", **overrides)
  handler = signal.getsignal(signal.SIGTERM)
  for step in range(1, 8):
    with pytest.raises(Interrupted) as exit_info:
      task = make_signaling_task(
        "feed", lambda _, examples, size: len(examples) == size
      )
      train(tmp_path / "interrupted", task, **overrides)
    assert exit_info.value.code == 143
    assert RunDir(tmp_path / "interrupted").list_checkpoint_steps()[-1] == step
  train(tmp_path / "interrupted", **overrides)
  assert_identical(tmp_path / "interrupted", tmp_path / "uninterrupted")
  assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize(("split", "step"), [("valid", 10), ("test", 20)])
def test_run_saves_on_a_signal_in_evaluation(uninterrupted, tmp_path, split, step):
  def is_trained_split(params, name, _):
    return name == split and params["out"].any()

  with pytest.raises(Interrupted):
    train(tmp_path, make_signaling_task("evaluate", is_trained_split))
  assert RunDir(tmp_path).list_checkpoint_steps()[-1] == step
  assert RunDir(tmp_path).read_result() is None
  train(tmp_path)
  assert_identical(tmp_path, uninterrupted)


def test_run_keeps_and_tests_the_best_checkpoint(tmp_path):
  scores = iter([5, 1, float("nan"), 3, 2])

  class Scripted(Toy):
    def evaluate(self, params, split, evaluator):
      return {"loss": next(scores) if split == "valid" else params["out"].sum()}

  result = train(tmp_path, Scripted, eval_every=4, keep_checkpoints=1)
  assert RunDir(tmp_path).list_checkpoint_steps() == [8, 20]
  model = rmc.load(tmp_path, Toy(get_config()))
  assert (result["step"], result["best_step"], model.step) == (20, 8, 8)
  assert result["loss"] == pytest.approx(model.params["out"].sum())


def test_run_removes_partial_files_after_a_crash(uninterrupted, run_copy):
  (run_copy / "checkpoints/20").rename(run_copy / "checkpoints/20.orbax-checkpoint-tmp")
  (run_copy / "result.json").unlink()
  with open(run_copy / "metrics.jsonl", "a") as file:
    file.write('{"step": 2')
  train(run_copy)
  assert_identical(run_copy, uninterrupted)
  assert sorted(os.listdir(run_copy / "checkpoints")) == ["10", "15", "20"]


def flip_bit(file):
  data = bytearray(file.read_bytes())
  data[len(data) // 2] ^= 1
  file.write_bytes(data)


@pytest.mark.parametrize("item", ["params", "training"])
@pytest.mark.parametrize("corrupt", [flip_bit, os.unlink, lambda f: os.truncate(f, 9)])
def test_run_renames_a_corrupt_checkpoint(
  uninterrupted, run_copy, capfd, item, corrupt
):
  files = read_files(run_copy / "checkpoints/20" / item)
  corrupt(max((f for f in files if f.parent.name == "d"), key=lambda f: len(files[f])))
  corrupt_content = sorted(read_files(run_copy / "checkpoints/20").values())
  train(run_copy)
  assert "20 is corrupt" in capfd.readouterr().err
  (corrupt_directory,) = (run_copy / "checkpoints").glob("20.damaged-*")
  assert sorted(read_files(corrupt_directory).values()) == corrupt_content
  assert_identical(run_copy, uninterrupted)


def test_run_raises_if_every_checkpoint_is_corrupt(run_copy):
  for directory in (run_copy / "checkpoints").iterdir():
    shutil.rmtree(directory / "params")
  before = read_files(run_copy)
  with pytest.raises(UsageError, match="no checkpoint that can be read"):
    train(run_copy)
  assert read_files(run_copy) == before


def test_run_raises_if_an_async_save_fails(run_copy, monkeypatch):
  class Failing:
    def result(self):
      raise OSError("No space left on device")

  before = read_files(run_copy / "checkpoints")
  monkeypatch.setattr(
    checkpoints.ocp, "save_checkpointables_async", lambda *_, **__: Failing()
  )
  with pytest.raises(TrainingError, match=r"could not save step 25 .*No space"):
    train(run_copy, num_steps=40)
  assert read_files(run_copy / "checkpoints") == before


def test_run_stops_at_a_non_finite_loss(tmp_path):
  with pytest.raises(TrainingError, match="not finite at step 13;"):
    train(tmp_path, data__nan_step=13)
  assert RunDir(tmp_path).list_checkpoint_steps() == [5, 10]
  assert np.isfinite(rmc.load(tmp_path, Toy(get_config())).params["hidden"]).all()


def test_run_does_not_save_an_overflowed_update(tmp_path):
  huge = {"optimizer__learning_rate": 1e38, "optimizer__weight_decay": 1e9}
  with pytest.raises(TrainingError, match="not finite at step 1;"):
    train(tmp_path, optimizer__name="adamw", checkpoint_every=1, **huge)
  assert RunDir(tmp_path).list_checkpoint_steps() == []


def test_run_stops_at_a_non_finite_gradient(tmp_path):
  class NanGradientTask(Toy):
    def loss(self, params, batch, keys=None):
      loss = super().loss(params, batch, keys)
      return loss._replace(total=loss.total + (params["out"][0] ** 2) ** 0.5)

  with pytest.raises(TrainingError, match="not finite at step 1;"):
    train(tmp_path, NanGradientTask)


@pytest.mark.parametrize(
  ("changes", "message"),
  [
    ({"model__width": 4, "seed": 1}, "stored=512, requested=4; seed: stored=0"),
    ({"num_steps": 19}, "num_steps is 19, but .* at step 20"),
    ({"task": type("Other", (Toy,), {"name": "other"})}, "task: stored='toy'"),
    (
      {"task": type("Toy", (Toy,), {"describe_data": lambda _: {"n": 1}})},
      "n of the data",
    ),
  ],
)
def test_run_rejects_the_directory_of_another_run(run_copy, changes, message):
  before = read_files(run_copy)
  with pytest.raises(UsageError, match=message):
    train(run_copy, **changes)
  assert read_files(run_copy) == before


@pytest.mark.parametrize(
  ("name", "text", "message"),
  [
    ("thesis.tex", "", "other files, such as 'thesis.tex'"),
    ("config.json", '{"theme": "dark"}', "not written by rmc_jax"),
    (
      "config.json",
      '{"format": 99, "task": "toy", "config": {}}',
      "99.*upgrade",
    ),
    ("config.json", "{", "not valid JSON"),
  ],
)
def test_run_rejects_and_preserves_unrelated_files(tmp_path, name, text, message):
  (tmp_path / name).write_text(text)
  with pytest.raises(UsageError, match=message):
    train(tmp_path)
  assert read_files(tmp_path) == {tmp_path / name: text.encode()}


def test_run_rejects_a_locked_directory(tmp_path):
  class Nested(Toy):
    def evaluate(self, params, split, evaluator):
      return train(tmp_path)

  with pytest.raises(UsageError, match="in use"):
    train(tmp_path, Nested)


def test_load_names_what_is_missing(uninterrupted, tmp_path):
  with pytest.raises(UsageError, match="no config"):
    rmc.load(tmp_path)
  with pytest.raises(UsageError, match=r"'toy'.*task="):
    rmc.load(uninterrupted)
  with pytest.raises(UsageError, match=r"step=5 .*\[10, 15, 20\]"):
    rmc.load(uninterrupted, Toy(get_config()), step=5)

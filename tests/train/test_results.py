"""A result survives faults, and faults that can be found before training are."""

import errno
import logging
import os
import shutil
import sys

import jax
import pytest

import rmc_jax as rmc
from rmc_jax.errors import Interrupted, UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.train import runner
from tests.toy import Toy, get_config
from tests.training import make_signaling_task, read_files, read_log, train


class Overfitting(Toy):
  """Its validation loss grows with training, so the first checkpoint is the best."""

  def evaluate(self, params, split, evaluator):
    return {"loss": -super().evaluate(params, split, evaluator)["loss"]}


def train_overfitting(workdir, task=Overfitting, **changes):
  return train(workdir, task, keep_checkpoints=1, **changes)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
  workdir = tmp_path_factory.mktemp("original")
  assert train_overfitting(workdir)["best_step"] == 10
  return workdir


@pytest.fixture
def finished(original, tmp_path):
  return shutil.copytree(original, tmp_path / "run")


def test_checkpoints_store_the_best_step(finished):
  (finished / "metrics.jsonl").write_text("")
  (finished / "result.json").unlink()
  assert rmc.load(finished, Toy(get_config())).step == 10
  assert train_overfitting(finished, num_steps=25)["best_step"] == 10
  assert RunDir(finished).list_checkpoint_steps() == [10, 25]


@pytest.mark.parametrize("deleted", ["checkpoints", "checkpoints/20"])
def test_run_returns_the_stored_result_without_checkpoints(finished, deleted):
  shutil.rmtree(finished / deleted)
  before = read_files(finished)
  assert train_overfitting(finished) == RunDir(finished).read_result()
  with pytest.raises(UsageError, match="is at step 20"):
    train_overfitting(finished, num_steps=15)
  assert read_files(finished) == before


@pytest.mark.parametrize("stop_step", [2, 22])
def test_run_keeps_the_result_if_an_extension_is_interrupted(
  original, finished, stop_step
):
  if stop_step < 20:
    shutil.rmtree(finished / "checkpoints")
  task = make_signaling_task("feed", lambda step, *_: step == stop_step, Overfitting)
  with pytest.raises(Interrupted):
    train_overfitting(finished, task, num_steps=30)
  for name in ("result.json", "report.html", "exhibits.json"):
    assert (finished / name).read_bytes() == (original / name).read_bytes()
  assert read_log(finished)[:10] == read_log(original)
  assert train_overfitting(finished, num_steps=30)["step"] == 30
  assert len((finished / "metrics.jsonl").read_text().splitlines()) == 15
  report = (finished / "report.html").read_bytes()
  assert report != (original / "report.html").read_bytes()


def test_run_writes_the_result_before_the_report(finished, monkeypatch, messages):
  steps = []

  def fail(*_):
    steps.append(RunDir(finished).read_result()["step"])
    raise RuntimeError("no display")

  with monkeypatch.context() as patch:
    patch.setattr(runner, "write_report", fail)
    patch.setattr(Overfitting, "show", fail, raising=False)
    assert train_overfitting(finished, num_steps=21)["step"] == 21
  assert steps == [21, 21]
  assert sum("no display" in message for message in messages) == 2
  train_overfitting(finished, num_steps=21)
  assert (finished / "report.html").exists()


def test_run_detects_a_missing_test_split_before_training(tmp_path):
  class WithoutTestSplit(Toy):
    def evaluate(self, params, split, evaluator):
      return {"valid": {"loss": 1.0}}[split]

  with pytest.raises(KeyError, match="test"):
    train(tmp_path, WithoutTestSplit)
  assert not read_log(tmp_path)


def test_run_rejects_a_file_system_without_directory_rename(tmp_path, monkeypatch):
  rename = os.rename

  def rename_like_gcsfuse(source, target):
    """gcsfuse returns EMFILE for more objects than --rename-dir-limit."""
    if os.path.isdir(source) and os.listdir(source):
      raise OSError(errno.EMFILE, "Too many open files")
    rename(source, target)

  monkeypatch.setattr(os, "rename", rename_like_gcsfuse)
  with pytest.raises(UsageError, match=r"cannot rename directories.*gs://"):
    train(tmp_path)
  assert set(os.listdir(tmp_path)) <= {".lock"}


@pytest.mark.parametrize(
  "changes", [{"model__width": 10**12}, {"model__width": 10**7, "batch_size": 2**20}]
)
def test_check_memory_rejects_an_update_that_exceeds_memory(tmp_path, changes):
  with pytest.raises(UsageError, match=r"needs at least [\d,.]+ GiB"):
    train(tmp_path, **changes)
  assert not any(tmp_path.iterdir())


def test_run_and_load_leave_process_wide_state_unchanged(finished, monkeypatch):
  package = logging.getLogger("rmc_jax")
  monkeypatch.setattr(package, "handlers", [])

  def get_state():
    logging_state = list(package.handlers), package.level, package.propagate
    return logging_state, sys.unraisablehook, dict(jax.config.values)

  before = get_state()
  train_overfitting(finished, num_steps=21)
  rmc.load(finished, Toy(get_config()))
  assert get_state() == before

"""Runs and exports stored by earlier releases open, replay and resume.

Never regenerate a fixture: it stands for the files that users have. The expected values
were computed by the release that wrote it.
"""

import importlib
import json
import shutil

import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.config import migration
from rmc_jax.config.keys import select_used_values
from rmc_jax.config.records import FORMAT, from_stored_config, make_record
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.locking import lock_run_directory
from rmc_jax.runs.resuming import restore_migrated_values
from rmc_jax.tasks import BoxWorldTask, Text
from rmc_jax.tasks.registry import BUILT_IN_TASKS
from rmc_jax.train import cli
from tests.training import ROOT

# The score, and the losses of the updates that follow the stored four.
FORMAT_1_RUNS = {
  "ranking": ("loss", [1.770064]),
  "curriculum": ("loss", [1.424045, 1.363237]),
  "agent": ("score", [-0.0300102, -0.0937856]),
  "language": ("perplexity", [2.613688, 2.664295]),
}


@pytest.fixture
def format_1(tmp_path, monkeypatch):
  directory = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "runs")
  monkeypatch.chdir(directory)  # The language model's data.path is relative.
  return directory


@pytest.mark.parametrize(
  "name",
  [
    "ranking",
    *(pytest.param(name, marks=pytest.mark.slow) for name in [*FORMAT_1_RUNS][1:]),
  ],
)
def test_format_1_run_evaluates_and_resumes(format_1, name):
  score, expected_losses = FORMAT_1_RUNS[name]
  run = RunDir(format_1 / name)
  stored_rows, experiment = run.read_metrics(), run.read_record()["task"]
  assert rmc.load(run.path).evaluate()[score] == pytest.approx(
    run.read_result()[score], rel=1e-5
  )
  flags = (
    f"--config={run.path}/config.json",
    f"--workdir={run.path}",
    f"--config.num_steps={4 + len(expected_losses)}",
  )
  presets = importlib.import_module(f"experiments.configs.{experiment}")
  cli.main(
    experiment,
    lambda config: BUILT_IN_TASKS[experiment].from_run(config, run.path),
    presets.get_config,
    flags,
  )
  rows = run.read_metrics()
  assert rows[:4] == stored_rows
  assert [row["loss"] for row in rows[4:]] == pytest.approx(expected_losses, rel=1e-4)


def get_original_config(run):
  """Returns a fixture's config as its command gives it now, with the new defaults."""
  record = json.loads(
    (ROOT / "tests/fixtures/format-1" / run / "config.json").read_text()
  )
  presets = importlib.import_module(f"experiments.configs.{record['task']}")
  config = from_stored_config(presets.get_config("laptop").to_dict())
  config.update(from_stored_config(record["config"]))
  return config.lock()


@pytest.mark.slow
def test_original_command_and_program_resume_a_format_1_agent(format_1):
  config = get_original_config("agent")
  assert config.learner.bootstrap_truncation
  flags = "--workdir=agent", "--config.num_steps=6"
  cli.main("boxworld", BoxWorldTask, lambda _: get_original_config("agent"), flags)
  config.num_steps = 6
  task = BoxWorldTask(config)
  assert rmc.train.run(task, config, "agent") == RunDir("agent").read_result()
  assert not task._learner.bootstrap_truncation
  losses = [row["loss"] for row in RunDir("agent").read_metrics()[4:]]
  assert losses == pytest.approx(FORMAT_1_RUNS["agent"][1], rel=1e-4)
  assert config.learner.bootstrap_truncation


def test_train_run_reopens_a_format_1_language_model_with_its_pipeline(format_1):
  config = get_original_config("language")
  assert config.data.pipeline_version == 2
  task = Text(config)
  assert rmc.train.run(task, config, "language") == RunDir("language").read_result()
  assert not task.tokenizer.split_unspaced
  assert RunDir("language").read_record()["config"]["data"]["pipeline_version"] == 1


def test_restore_migrated_values_changes_only_permitted_keys_that_the_run_lacked(
  format_1,
):
  config = get_original_config("agent")
  assert restore_migrated_values(config, "agent", lambda _: False) is config
  restored = restore_migrated_values(config, "agent", lambda _: True)
  assert not restored.learner.bootstrap_truncation
  RunDir("agent").write_json(
    "config.json", make_record("boxworld", restored.to_dict(), {})
  )
  assert restore_migrated_values(config, "agent", lambda _: True) is config


def test_lock_run_directory_suggests_the_stored_config(format_1):
  record = make_record("boxworld", get_original_config("agent").to_dict(), {})
  with (
    pytest.raises(
      UsageError, match=r"resume that run with --config=.*agent/config\.json"
    ),
    lock_run_directory(RunDir("agent"), record),
  ):
    pass


def test_format_1_export_predicts_the_same_logits(format_1):
  inputs = np.linspace(-1, 1, 4 * 14, dtype=np.float32).reshape(1, 4, 14)
  expected = [[0.00995322, 0.02281503, -0.15189113, -0.00558963]]
  logits = rmc.load(format_1 / "export").predict(inputs)
  np.testing.assert_allclose(logits, expected, atol=1e-5)


@pytest.mark.parametrize("name", FORMAT_1_RUNS)
def test_migration_supplies_every_key_of_the_current_preset(format_1, name):
  record = RunDir(format_1 / name).read_record()
  presets = importlib.import_module(f"experiments.configs.{record['task']}")
  current = presets.get_config("laptop").to_dict()
  assert (
    select_used_values(record["config"]).keys() == select_used_values(current).keys()
  )


def test_migrate_config_keeps_stored_values_and_skips_other_experiments(monkeypatch):
  added = migration.AddedKey("data.new", 0, "data.old")
  monkeypatch.setattr(migration, "ADDED_KEYS", (added,))
  assert migration.migrate_config({"data": {"old": 1}}) == {
    "data": {"old": 1, "new": 0}
  }
  for config in ({"data": {"old": 1, "new": 5}}, {"data": {}}, {"seed": 1}):
    assert migration.migrate_config(config) == config


def test_load_rejects_a_newer_format(format_1):
  file = format_1 / "ranking" / "config.json"
  file.write_text(json.dumps(json.loads(file.read_text()) | {"format": FORMAT + 1}))
  with pytest.raises(UsageError, match=rf"has format {FORMAT + 1}.*upgrade rmc_jax"):
    rmc.load(file.parent)

"""`model.rmc.enhanced` switches the core of every experiment, in both directions."""

import importlib

import jax
import pytest

from rmc_jax.tasks.registry import BUILT_IN_TASKS
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.update import Updater
from tests.tasks.babi_files import write_babi_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
  ("experiment", "preset_arguments"),
  [
    ("associative_recall", {}),
    ("babi", {}),
    ("boxworld", {}),
    ("learning_to_execute", {}),
    ("line_farthest", {}),
    ("lm_wikitext103", {}),
    ("mini_pacman", {"view": "full"}),
    ("nth_farthest", {}),
    ("t_maze", {}),
  ],
)
def test_update_traces_with_the_other_core(experiment, preset_arguments, tmp_path):
  presets = importlib.import_module(f"experiments.configs.{experiment}")
  config = presets.get_config("laptop", **preset_arguments)
  config.model.rmc.enhanced = not config.model.rmc.enhanced
  if experiment == "babi":
    config.data.path = str(write_babi_files(tmp_path / "en-10k"))
  elif experiment == "lm_wikitext103":
    config.data.random_words = 100
  task = BUILT_IN_TASKS[experiment](config)
  updater = Updater(task, config, ShardingStrategy.on_all_devices(None))
  paths = [
    jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(updater.shapes.params)
  ]
  assert any("['slots']" in path for path in paths) == config.model.rmc.enhanced

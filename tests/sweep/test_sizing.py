import sys

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.cells.registry import CELLS
from rmc_jax.errors import UsageError
from rmc_jax.sweep.planning import make_plan
from rmc_jax.sweep.sizing import find_closest_size, match_cell_size
from tests.sweep.own_experiment import Recall, get_config
from tests.training import ROOT

SCRIPT = str(ROOT / "tests/sweep/own_experiment.py")


@given(
  st.integers(0, 10**6), st.integers(1, 999), st.integers(0, 50), st.integers(1, 10**5)
)
def test_find_closest_size_matches_brute_force(constant, linear, quadratic, excess):
  sizes = []

  def count(size):
    return constant + linear * size + quadratic * size**2

  target = constant + excess
  size = find_closest_size(lambda size: sizes.append(size) or count(size), target)
  candidates = range(1, excess // linear + 3)
  assert abs(count(size) - target) == min(abs(count(s) - target) for s in candidates)
  assert min(sizes) >= 1 and len(sizes) <= 12


def test_match_cell_size_agrees_with_the_lstm_formula():
  config = get_config()
  before = config.to_dict()
  params, _ = jax.eval_shape(lambda: Recall(config).init(jax.random.key(0), 1))
  target = sum(leaf.size for leaf in jax.tree.leaves(params))
  width = min(range(1, 99), key=lambda w: abs(4 * w * (4 + w + 1) - target))
  values = match_cell_size(Recall, config, "lstm")
  assert values == {"model.core": "lstm", "model.lstm.features": width}
  assert config.to_dict() == before


def test_match_cell_size_retains_fixed_keys():
  config, fixed_keys = get_config(), ["model.gru.features", "model.dnc.memory_width"]
  assert match_cell_size(Recall, config, "gru", fixed_keys) == {"model.core": "gru"}
  values = match_cell_size(Recall, config, "dnc", fixed_keys, 10**6)
  assert values.keys() == {
    "model.core",
    "model.dnc.features",
    "model.dnc.controller_features",
  }


def test_match_cell_size_rejects_a_task_that_ignores_the_cell():
  config = get_config()
  config.model.core = "memoryless"
  with pytest.raises(UsageError, match="parameters for every size of its cell"):
    match_cell_size(lambda _: Recall(config), config, "lstm")


@pytest.mark.parametrize("name", sorted(CELLS.keys() - {"rmc"}))
def test_resize_config_values_gives_valid_cells_of_increasing_size(name):
  def count_parameters(size):
    values = CELLS[name].get_config_defaults()
    cell = CELLS[name](**values | CELLS[name].resize_config_values(values, size))
    params = jax.eval_shape(lambda: cell.make_params(25, jax.random.key(0)))
    return sum(leaf.size for leaf in jax.tree.leaves(params))

  assert 0 < count_parameters(1) < count_parameters(2)


def test_make_plan_measures_a_script_with_its_overrides(monkeypatch):
  monkeypatch.setattr(sys, "path", list(sys.path))
  flags = "--config.model.gru.features", "5", "--config.optimizer.learning_rate=0.02"
  plan = make_plan(SCRIPT, ["gru"], flags)
  (cell,) = plan.cells
  assert (plan.score, plan.higher_is_better, plan.learning_rate) == (
    "loss",
    False,
    0.02,
  )
  assert (cell.parameter_count, cell.state_bytes) == (3 * 5 * (4 + 5 + 2), 5 * 4)
  assert cell.step_seconds > 0


@pytest.mark.parametrize(
  ("experiment", "flags", "message"),
  [
    ("sequenzes", [], "cannot import the experiment sequenzes"),
    ("absent.py", [], "absent.py does not exist"),
    ("tests.tasks.babi_files", [], "does not call rmc_jax.train.cli.main"),
    ("tests.toy", [], "the config has no model.core"),
    ("line_farthest", ["--config.seed=1"], "list the seeds with --seeds"),
    ("line_farthest", ["--config.model.core=gru"], "list the cells with --cells"),
    ("line_farthest", ["--init_from=old"], "init_from must be empty"),
    ("line_farthest", ["--config.num_step=1"], "did you mean 'num_steps'"),
  ],
)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_make_plan_rejects_invalid_arguments(experiment, flags, message):
  with pytest.raises(UsageError, match=message):
    make_plan(experiment, ["lstm"], flags)

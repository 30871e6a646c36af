import json
from pathlib import Path

import pytest

from rmc_jax.cells.registry import CELLS
from rmc_jax.config.migration import migrate_config
from rmc_jax.tasks.cores import core_config, make_core

STORED_CONFIG = Path(__file__).parents[1] / "fixtures/format-1/ranking/config.json"


@pytest.mark.parametrize("name", CELLS)
def test_make_core_with_default_config_equals_default_cell(name):
  model = core_config()
  model.update(core=name, compute_dtype="bfloat16")
  attributes = {"deterministic": True} if name == "rmc" else {}
  expected = CELLS[name](input_rank=2, compute_dtype="bfloat16", **attributes)
  assert make_core(model, input_rank=2) == expected


def test_core_config_has_the_keys_of_a_stored_run():
  stored = migrate_config(json.loads(STORED_CONFIG.read_text())["config"])["model"]
  for name in ("rmc", "lstm", "dnc", "entnet", "convlstm", "memoryless"):
    assert set(core_config()[name]) == set(stored[name])

import subprocess
import sys

from tests.training import ROOT

IMPORT_PRESETS = """
import importlib, pkgutil, sys
import experiments.configs.nth_farthest
from rmc_jax import tasks
for name in set(tasks._SUBMODULES.values()) - {"nth_farthest"}:
  assert f"rmc_jax.tasks.{name}" not in sys.modules, name
for module in pkgutil.iter_modules(experiments.configs.__path__):
  importlib.import_module(f"experiments.configs.{module.name}")
assert not {"orbax", "plotly", "tensorflow_datasets"} & sys.modules.keys()
"""


def test_importing_a_preset_loads_no_orbax_plotly_or_unrelated_task():
  subprocess.run([sys.executable, "-c", IMPORT_PRESETS], cwd=ROOT, check=True)

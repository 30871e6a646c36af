"""The package works outside the checkout, from a wheel and from a git URL."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.training import ROOT

pytestmark = pytest.mark.slow


def run(*command, **options):
  process = subprocess.run(command, capture_output=True, text=True, **options)
  assert process.returncode == 0, process.stdout + process.stderr
  return process.stdout


def build_wheel(directory):
  run(sys.executable, "-m", "build", "--outdir", directory, ROOT)
  return next(directory.glob("*.whl"))


def get_git_url(_):
  if not (ROOT / ".git").exists():
    pytest.skip("this is not a git checkout")
  return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_train_and_evaluate_from_an_installed_copy(tmp_path, source):
  venv.create(tmp_path / "env", with_pip=True, symlinks=os.name == "posix")
  python = tmp_path / "env/bin/python"
  run(python, "-m", "pip", "install", "--no-deps", source(tmp_path))
  # Reuses this environment's dependencies. A .pth path adds no editable installs.
  (packages,) = tmp_path.glob("env/lib/*/site-packages")
  (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

  module_path = run(
    python, "-c", "import rmc_jax; print(rmc_jax.__file__)", cwd=tmp_path
  )
  assert Path(module_path.strip()).is_relative_to(packages)
  flags = "--config=smoke", "--config.num_steps=3", "--workdir=run"
  run(python, "-m", "experiments.nth_farthest", *flags, cwd=tmp_path)
  output = run(tmp_path / "env/bin/rmc", "evaluate", "run", cwd=tmp_path)
  assert json.loads(output)["examples"] == 12_800
  run(tmp_path / "env/bin/rmc", "demo", "--output=demo.html", cwd=tmp_path)
  assert "Attention explorer" in (tmp_path / "demo.html").read_text("utf-8")

"""The command-line interface that all launchers share."""

import shutil
import subprocess

import pytest

from tests.launch.harness import ROOT, WORKER

REQUIRED_OPTIONS = {
  "local": [],
  "slurm": [],
  "tpu": ["--name=pod", "--zone=z"],
  "kubernetes": ["--name=run", "--image=i"],
}
SHARED_STORAGE_OPTIONS = {"tpu": ["--mount=/mnt/shared"], "kubernetes": ["--claim=c"]}


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is absent")
def test_launchers_pass_shellcheck():
  subprocess.run(["shellcheck", *ROOT.glob("launch/*.sh")], check=True)


@pytest.mark.parametrize("launcher", REQUIRED_OPTIONS)
def test_launcher_prints_help(harness, launcher):
  assert harness.run(launcher, "--help") == 0
  assert f"launch/{launcher}.sh [options] EXPERIMENT" in harness.read_file("out")
  assert "pipefail" not in harness.read_file("out")


@pytest.mark.parametrize("launcher", REQUIRED_OPTIONS)
@pytest.mark.parametrize(
  ("name", "module"), [("nth_farthest", "experiments.nth_farthest"), (WORKER, WORKER)]
)
def test_launcher_print_option_runs_nothing(harness, launcher, name, module):
  harness.env["PYTHON"] = "/absent/python"
  harness.env["SLURM_CONF"] = "/absent/slurm.conf"
  arguments = [*REQUIRED_OPTIONS[launcher], "--print", name, "--workdir=gs://b/run"]
  assert harness.run(launcher, *arguments) == 0
  for expected in (module, "/absent/python", "--workdir=gs://b/run", "--distributed"):
    assert expected in harness.read_file("out")
  assert not harness.read_calls()


@pytest.mark.parametrize(
  ("launcher", "arguments", "message"),
  [
    ("local", [], "expected an experiment"),
    ("local", ["experiments/x.py"], "expected an experiment"),
    ("local", ["--proceses=2", "x"], "unknown option --proceses"),
    ("local", ["--processes", "2", "x"], "--processes=VALUE"),
    ("local", ["--processes=0", "x"], "--processes must be"),
    ("slurm", ["--restarts=many", "x"], "--restarts must be"),
    ("slurm", ["-N2", "x"], "long form"),
    ("tpu", ["--name=pod", "x"], "--zone is required"),
    ("kubernetes", ["--name=run", "x"], "--image is required"),
    ("kubernetes", ["--name=A_b", "--image=i", "x", "--workdir=gs://b"], "--name must"),
    (
      "kubernetes",
      ["--name=a", "--image=i", "--limits=gpu", "x", "--workdir=gs://b"],
      "KEY=VALUE",
    ),
  ],
)
def test_launcher_rejects_invalid_options(harness, launcher, arguments, message):
  assert harness.run(launcher, "--print", *arguments) == 2
  assert message in harness.read_file("err")


@pytest.mark.parametrize("launcher", SHARED_STORAGE_OPTIONS)
@pytest.mark.parametrize(
  ("shared", "flags", "code"),
  [
    (False, [], 2),
    (False, ["--workdir=/mnt/shared/run"], 2),
    (False, ["--workdir", "gs://b/run"], 0),
    (False, ["--workdir=gs://b/run", "--workdir=run"], 2),
    (True, ["--workdir=/mnt/shared/a run"], 0),
    (True, ["--workdir=/mnt/shared2/run"], 2),
    (True, ["--workdir=/mnt/shared/../run"], 2),
  ],
)
def test_launcher_requires_a_persistent_workdir(harness, launcher, shared, flags, code):
  options = REQUIRED_OPTIONS[launcher] + SHARED_STORAGE_OPTIONS[launcher] * shared
  assert harness.run(launcher, "--print", *options, "x", *flags) == code
  assert ("must outlive" in harness.read_file("err")) == bool(code)

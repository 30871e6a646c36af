import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.launch.harness import (
  ROOT,
  SPECIAL_CHARACTER_ARGS,
  TEST_DIRECTORY,
  wait_until,
)

pytestmark = pytest.mark.skipif(
  not (shutil.which("flock") and shutil.which("ssh-agent")),
  reason="needs Linux's flock and OpenSSH's client",
)
TPU = ["--name=pod", "--zone=z", "--project=p"]
CREATE_OPTIONS = [
  *TPU,
  "--accelerator-type=v6e-8",
  "--version=v",
  "--spot",
  "--labels=team=a",
]
EXPERIMENT = ["own.worker", "--workdir=gs://b/run"]
PYTHON = f"""#!/bin/sh
case $2 in
  venv) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  pip) echo "$@" >~/installed ;;
  *) exec '{sys.executable}' "$@" ;;
esac
"""
# The image's Python 3.10, whose pip can install a uv that provides PYTHON.
IMAGE_PYTHON = f"""#!/bin/sh
case $* in
  -c*) exec '{sys.executable}' -c "import sys; sys.version_info = (3, 10, 12); $2" ;;
  '-m pip install --quiet --target tools uv')
    mkdir -p tools/bin && cp "$WORKER_RECORDS/bin/fake_uv" tools/bin/uv ;;
  *) exit 1 ;;
esac
"""
UV = """#!/bin/sh
echo "$@" >~/uv_arguments
"$WORKER_RECORDS/bin/host python" -m venv venv
"""


@pytest.fixture(scope="module")
def ssh_directory(tmp_path_factory):
  """An Ed25519 key, which is faster to generate than the launcher's RSA key."""
  directory = tmp_path_factory.mktemp("ssh")
  generate_key(directory / "google_compute_engine")
  return directory


def generate_key(path, passphrase=""):
  command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path]
  subprocess.run(command, check=True)


@pytest.fixture(autouse=True)
def checkout(harness, ssh_directory):
  """A checkout with its own module, a home directory, and fake interpreters."""
  harness.root = harness.directory / "a checkout"
  shutil.copytree(ROOT / "launch", harness.root / "launch")
  (harness.root / "own").mkdir()
  shutil.copy(TEST_DIRECTORY / "worker.py", harness.root / "own")
  for command in (["init", "--quiet"], ["add", "."]):
    subprocess.run(["git", *command], cwd=harness.root, check=True)
  (harness.root / "untracked").touch()
  (harness.root / "own" / "untracked.py").touch()
  programs = {"host python": PYTHON, "python3": IMAGE_PYTHON, "fake_uv": UV}
  for name, script in programs.items():
    (harness.directory / "bin" / name).write_text(script)
    (harness.directory / "bin" / name).chmod(0o755)
  shutil.copytree(ssh_directory, harness.directory / "home/.ssh")
  harness.env |= {
    "PYTHON": str(harness.directory / "bin" / "host python"),
    "HOME": str(harness.directory / "home"),
    "SSH_ASKPASS_REQUIRE": "never",
    "RMC_TPU_PAUSE": "0",
  }


def get_mutating_calls(harness):
  return [call[0] for call in harness.read_calls() if call[0] in ("create", "delete")]


def test_tpu_installs_and_runs_on_every_host(harness):
  harness.set_plan([0, 0])
  assert (
    harness.run(
      "tpu",
      *CREATE_OPTIONS,
      "--setup=touch ~/prepared",
      *EXPERIMENT,
      *SPECIAL_CHARACTER_ARGS,
    )
    == 0
  )
  for rank in range(2):
    assert harness.read_arguments(0, rank) == [
      EXPERIMENT[1],
      *SPECIAL_CHARACTER_ARGS,
      "--distributed=auto",
    ]
    assert "./source[tpu]" in harness.read_file(f"host{rank}/installed")
  assert harness.count_files("host*/prepared") == 2
  assert not harness.count_files("host*/rmc_jax/source/untracked")
  assert get_mutating_calls(harness) == ["create"]
  assert "--labels=team=a,made-by=rmc-jax" in harness.read_calls()[2]
  assert all("--project=p" in call for call in harness.read_calls())
  assert "tpu-vm delete pod" in harness.read_file("err")


@pytest.mark.parametrize("code", [1, 143, 255])
def test_tpu_replaces_a_preempted_tpu_and_retries_without_capacity(harness, code):
  harness.set_plan([code, code], [0, 0])
  (harness.directory / "tpu").write_text("READY rmc-jax")
  (harness.directory / "preempt_next").touch()
  (harness.directory / "no_capacity").touch()
  assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 0
  assert get_mutating_calls(harness) == ["delete", "create", "create"]
  assert harness.count_starts() == 2


@pytest.mark.parametrize(
  ("options", "tpu"),
  [
    (CREATE_OPTIONS, "PREEMPTED"),
    (CREATE_OPTIONS, "STOPPED rmc-jax"),
    (TPU, "PREEMPTED rmc-jax"),
  ],
)
def test_tpu_deletes_only_dead_tpus_that_it_created(harness, options, tpu):
  (harness.directory / "tpu").write_text(tpu)
  assert harness.run("tpu", *options, *EXPERIMENT) == 2
  assert f"pod is {tpu.split()[0]}" in harness.read_file("err")
  assert not get_mutating_calls(harness)


@pytest.mark.parametrize(("code", "starts"), [(1, 1), (2, 1), (143, 2), ("crash", 2)])
def test_tpu_restarts_on_a_healthy_tpu(harness, code, starts):
  harness.set_plan([code, code], [code, code], [0, 0])
  (harness.directory / "tpu").write_text("READY")
  expected = 137 if code == "crash" else code
  assert harness.run("tpu", *TPU, "--restarts=1", *EXPERIMENT) == expected
  assert harness.count_starts() == starts
  assert not get_mutating_calls(harness)


@pytest.mark.slow
@pytest.mark.parametrize("python", ["", "/absent/python"])
def test_tpu_installs_the_required_python_and_generates_a_key(harness, python):
  harness.set_plan([0, 0])
  harness.env["PYTHON"] = python
  shutil.rmtree(harness.directory / "home/.ssh")
  assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 0
  project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
  version = project["requires-python"].removeprefix(">=")
  for rank in range(2):
    assert f"--seed --python {version} " in harness.read_file(
      f"host{rank}/uv_arguments"
    )
  assert harness.count_starts() == 1
  wait_until(lambda: not Path(harness.read_file("agent_socket")).exists(), 30)


@pytest.mark.slow
def test_tpu_adds_the_key_to_a_running_agent(harness, tmp_path_factory):
  harness.set_plan([0, 0])
  socket = tmp_path_factory.mktemp("agent") / "s"
  harness.env["SSH_AUTH_SOCK"] = str(socket)
  with subprocess.Popen(["ssh-agent", "-D", "-a", socket]) as agent:
    try:
      wait_until(socket.exists, 30)
      generate_key(other_key := harness.directory / "other_key")
      subprocess.run(["ssh-add", other_key], env=harness.env, check=True)
      assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 0
      assert harness.read_file("agent_socket") == str(socket)
      assert agent.poll() is None
    finally:
      agent.terminate()


@pytest.mark.slow
@pytest.mark.parametrize(
  ("passphrase", "message"), [("secret", "cannot add the SSH key"), ("", "incomplete")]
)
def test_tpu_rejects_an_unusable_key_before_creating(harness, passphrase, message):
  key = harness.directory / "home/.ssh/google_compute_engine"
  key.unlink()
  if passphrase:
    generate_key(key, passphrase)
  assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 2
  assert message in harness.read_file("err")
  assert not get_mutating_calls(harness)


@pytest.mark.slow
@pytest.mark.parametrize(
  ("arguments", "message"),
  [
    (["nth_fartest", EXPERIMENT[1]], "experiments.nth_fartest is not in"),
    (["own.untracked", EXPERIMENT[1]], "git does not track"),
    (["--setup=echo 'unclosed", *EXPERIMENT], "--setup is not valid"),
    (
      [EXPERIMENT[0], "--workdir=gs://missing/run"],
      "gs://missing of --workdir does not",
    ),
    ([*EXPERIMENT, "--config.data.path=untracked"], "will not exist on the hosts"),
    ([*EXPERIMENT, "--config.data.path", "/corpus"], "will not exist on the hosts"),
  ],
)
def test_tpu_rejects_invalid_arguments_before_creating(harness, arguments, message):
  assert harness.run("tpu", *CREATE_OPTIONS, *arguments) == 2
  assert message in harness.read_file("err")
  assert "costs money" not in harness.read_file("err")
  assert not get_mutating_calls(harness)


@pytest.mark.slow
def test_tpu_accepts_tracked_data_and_a_bucket_that_only_the_hosts_can_read(harness):
  harness.set_plan([0, 0])
  flags = "--workdir=gs://private/run", "--config.data.path=own"
  assert harness.run("tpu", *CREATE_OPTIONS, EXPERIMENT[0], *flags) == 0


@pytest.mark.slow
def test_tpu_rejects_an_unknown_config_key_before_creating(harness):
  harness.root = ROOT
  assert (
    harness.run(
      "tpu", *CREATE_OPTIONS, "nth_farthest", EXPERIMENT[1], "--config.num_step=1"
    )
    == 2
  )
  assert "did you mean 'num_steps'" in harness.read_file("err")
  assert not get_mutating_calls(harness)


@pytest.mark.slow
def test_tpu_prints_the_delete_command_last_after_a_failed_create(harness):
  (harness.directory / "create_timeout").touch()
  assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 1
  assert "tpu-vm delete pod" in harness.read_file("err").splitlines()[-1]


def test_tpu_does_not_retry_a_failed_setup(harness):
  harness.set_plan([0, 0])
  assert harness.run("tpu", *CREATE_OPTIONS, "--setup=false", *EXPERIMENT) == 1
  assert not harness.count_starts()
  assert "tpu-vm delete pod" in harness.read_file("err").splitlines()[-1]


def test_tpu_rejects_a_second_run_and_saves_on_sigint(harness):
  harness.set_plan(["train", "train"], [0, 0])
  first = harness.start("tpu", *CREATE_OPTIONS, *EXPERIMENT)
  harness.wait_for_start(0)
  assert harness.run("tpu", *CREATE_OPTIONS, *EXPERIMENT) == 2
  assert "another run" in harness.read_file("err")
  assert not harness.count_files("saved-*")
  os.killpg(first.pid, signal.SIGINT)
  assert first.wait(60) == 130
  assert (harness.count_starts(), harness.count_files("saved-*")) == (1, 2)

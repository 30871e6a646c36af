"""Real processes, signals and a full disk."""

import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from rmc_jax.runs.directory import RunDir
from tests.training import (
  ROOT,
  assert_identical,
  read_files,
  read_losses,
  start_process,
  wait_for_exit,
  wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
  workdir = tmp_path_factory.mktemp("uninterrupted")
  wait_for_exit(start_process("--workdir", workdir))
  return workdir


def start_pair(workdir, *flags, **environment):
  with socket.create_server(("127.0.0.1", 0)) as unused:
    address = f"127.0.0.1:{unused.getsockname()[1]}"
  flags += ("--distributed=manual", "--coordinator", address, "--num_processes=2")
  return [
    start_process(
      "--workdir", workdir, *flags, "--process_id", i, devices=2, **environment
    )
    for i in range(2)
  ]


def has_logged(workdir):
  return lambda: RunDir(workdir).read_metrics()


def assert_clean_shutdown(output):
  assert "Run the same command to resume" in output
  assert "Traceback" not in output


# The longest test comes first, so that another worker can take the rest meanwhile.
def test_main_resumes_exactly_after_25_kills(tmp_path):
  flags = ["--config.checkpoint_every=3", "--config.optimizer.name=soap"]
  flags += ["--config.optimizer.refresh_every=4", "--config.model.width=512"]
  workdir, rng, kills_during_save = tmp_path / "killed", random.Random(0), 0

  def is_saving():
    return any(workdir.glob("checkpoints/*.orbax-checkpoint-tmp"))

  def get_log_mtime():
    file = workdir / "metrics.jsonl"
    return file.exists() and file.stat().st_mtime_ns

  def get_latest_step():
    return max(RunDir(workdir).list_checkpoint_steps(), default=0)

  for kill in range(25):
    before, saved = get_log_mtime(), get_latest_step()
    process = start_process("--workdir", workdir, *flags, "--config.num_steps=100000")
    if kill % 5:  # The others die while they start or restore.
      wait_until(lambda before=before: get_log_mtime() != before, process)
    if kill % 5 == 4:  # So that the run advances on a machine of any speed.
      wait_until(lambda saved=saved: get_latest_step() > saved, process)
    if kill % 5 == 1:
      wait_until(is_saving, process)
    else:
      time.sleep(rng.uniform(0, 0.7 if kill % 5 else 3))
    process.kill()
    wait_for_exit(process, -signal.SIGKILL)
    kills_during_save += is_saving()

  assert kills_during_save >= 2
  assert get_latest_step() >= 15
  end = get_latest_step() + 7
  for run in (workdir, tmp_path / "uninterrupted"):
    wait_for_exit(start_process("--workdir", run, *flags, f"--config.num_steps={end}"))
  assert_identical(workdir, tmp_path / "uninterrupted")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_main_saves_on_a_signal_and_resumes(uninterrupted, tmp_path, number):
  process = start_process("--workdir", tmp_path, TOY_STEP_SECONDS=0.3)
  wait_until(has_logged(tmp_path), process)
  process.send_signal(number)
  assert_clean_shutdown(wait_for_exit(process, 128 + number))
  assert 2 <= RunDir(tmp_path).list_checkpoint_steps()[-1] < 20
  assert "Resuming from step" in wait_for_exit(start_process("--workdir", tmp_path))
  assert_identical(tmp_path, uninterrupted)


def test_main_holds_the_directory_lock_until_it_is_killed(uninterrupted, tmp_path):
  workdir, stall = tmp_path / "run", tmp_path / "stall"
  process = start_process("--workdir", workdir, TOY_STALL_FILE=stall)
  wait_until(stall.exists, process)
  assert "in use by another run" in wait_for_exit(
    start_process("--workdir", workdir), 2
  )
  process.kill()
  wait_for_exit(process, -signal.SIGKILL)
  wait_for_exit(start_process("--workdir", workdir))
  assert_identical(workdir, uninterrupted)


def test_main_keeps_checkpoints_when_a_write_fails(uninterrupted, tmp_path):
  wait_for_exit(start_process("--workdir", tmp_path, "--config.num_steps=10"))
  before = read_files(tmp_path / "checkpoints")
  # Room for the logs, but not for a checkpoint's arrays.
  process = start_process("--workdir", tmp_path, JAX_ENABLE_COMPILATION_CACHE=0)
  resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (8000, 8000))
  output = wait_for_exit(process, 1)
  assert "error: could not save step 15" in output.splitlines()[-1]
  assert "Traceback" not in output
  assert before.items() <= read_files(tmp_path / "checkpoints").items()
  wait_for_exit(start_process("--workdir", tmp_path))
  assert_identical(tmp_path, uninterrupted)


def test_main_reports_a_corrupt_checkpoint_without_a_traceback(uninterrupted, tmp_path):
  workdir = shutil.copytree(uninterrupted, tmp_path / "copy")
  for file, content in read_files(workdir / "checkpoints/20").items():
    if file.parent.name == "d" and len(content) > 3000:
      os.truncate(file, 9)
  output = wait_for_exit(start_process("--workdir", workdir))
  assert "20 is corrupt" in output
  assert "restoring step 15" in output
  assert "Traceback" not in output
  assert_identical(workdir, uninterrupted)


def test_main_resumes_on_8_then_2_then_1_device(uninterrupted, tmp_path):
  for devices, steps in ((8, 6), (2, 12), (1, 20)):
    flags = (
      f"--config.num_steps={steps}",
      f"--config.sharding.shard_params={devices > 1}",
    )
    output = wait_for_exit(
      start_process("--workdir", tmp_path, *flags, devices=devices)
    )
    assert f"{devices} cpu device(s)" in output
  np.testing.assert_allclose(
    read_losses(tmp_path), read_losses(uninterrupted), rtol=1e-4
  )


def test_main_trains_profiles_saves_and_stops_in_two_processes(uninterrupted, tmp_path):
  workdir, stall = tmp_path / "run", tmp_path / "stall"
  flags = "--config.sharding.shard_params", "--config.sharding.accumulate=2"
  pair = start_pair(workdir, *flags, "--config.profile_step=1", TOY_STEP_SECONDS=0.3)
  wait_until(has_logged(workdir), *pair)
  pair[1].terminate()  # One process, in training.
  outputs = [wait_for_exit(process, 143) for process in pair]
  assert "2 process(es), 4 cpu device(s)" in outputs[0]
  assert list(workdir.rglob("*.xplane.pb"))

  pair = start_pair(workdir, *flags, TOY_STALL_FILE=stall)
  wait_until(stall.exists, *pair)
  for process in pair:  # All, in evaluation.
    process.send_signal(signal.SIGINT)
  for output in outputs + [wait_for_exit(process, 130) for process in pair]:
    assert_clean_shutdown(output)

  for process in start_pair(workdir, *flags):
    wait_for_exit(process)
  np.testing.assert_allclose(
    read_losses(workdir), read_losses(uninterrupted), rtol=1e-4
  )
  results = [RunDir(run).read_result()["loss"] for run in (workdir, uninterrupted)]
  assert results[0] == pytest.approx(results[1], rel=1e-4)

  for process in start_pair(workdir, "--config.seed=1"):
    assert "seed: stored=0, requested=1" in wait_for_exit(process, 2)


def test_progress_draws_a_bar_on_a_terminal(tmp_path):
  import pty
  import termios

  controller, terminal = pty.openpty()
  termios.tcsetwinsize(terminal, (24, 160))
  command = [sys.executable, "-m", "tests.toy", "--workdir", tmp_path]
  subprocess.run(command, cwd=ROOT, stderr=terminal, check=True, timeout=240)
  os.set_blocking(controller, False)
  output = os.read(controller, 1 << 16).decode(errors="replace")
  assert "\r" in output
  assert "20/20 [" in output
  assert "step/s" in output or "s/step" in output
  assert "valid/loss" in output

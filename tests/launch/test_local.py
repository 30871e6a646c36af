import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.launch.harness import SPECIAL_CHARACTER_ARGS, WORKER, wait_until


def test_local_passes_arguments_unchanged(harness):
  harness.set_plan([0, 0])
  arguments = ["--port=7000", "--gpus=2", WORKER, *SPECIAL_CHARACTER_ARGS]
  assert harness.run("local", *arguments) == 0
  for rank, gpus in enumerate(["0,1", "2,3"]):
    assert harness.read_arguments(0, rank) == [
      *SPECIAL_CHARACTER_ARGS,
      "--distributed=manual",
      "--coordinator=127.0.0.1:7000",
      "--num_processes=2",
      f"--process_id={rank}",
      f"--local_device_ids={gpus}",
    ]
  harness.run("local", "--print", *arguments)
  printed = shlex.split(harness.read_file("out"))
  assert printed[3 : len(printed) // 2] == harness.read_arguments(0, 0)


@pytest.mark.parametrize(
  ("gpu_count", "visible", "expected"),
  [
    (0, None, []),
    (2, None, ["0", "1"]),
    (5, None, ["0,1", "2,3"]),
    (8, "6,3", ["0", "1"]),  # JAX numbers the visible GPUs from 0.
    (8, "GPU-1,GPU-2,GPU-4,GPU-7", ["0,1", "2,3"]),
    (8, "0,1,-1,2,3", ["0", "1"]),
    (8, "", []),
    (1, None, []),  # JAX_PLATFORMS is cpu.
  ],
)
def test_local_divides_the_visible_gpus(harness, gpu_count, visible, expected):
  harness.set_gpu_count(gpu_count)
  if visible is not None:
    harness.env["CUDA_VISIBLE_DEVICES"] = visible
  assert harness.run("local", "--print", WORKER) == 0
  assert re.findall(r"--local_device_ids=(\S+)", harness.read_file("out")) == expected


@pytest.mark.parametrize(("gpu_count", "options"), [(1, []), (3, ["--gpus=2"])])
def test_local_rejects_too_few_gpus(harness, gpu_count, options):
  harness.set_gpu_count(gpu_count)
  (harness.directory / "jax_plugins").mkdir()
  harness.env |= {"JAX_PLATFORMS": "", "PYTHONPATH": str(harness.directory)}
  assert harness.run("local", *options, WORKER) == 2
  assert f"but {gpu_count} are visible" in harness.read_file("err")
  assert not harness.count_starts()


def test_local_restarts_all_after_preemption_and_after_a_crash(harness):
  harness.set_plan([143, "train"], ["hang", "crash"], [0, 0])
  assert harness.run("local", WORKER) == 0
  assert harness.count_starts() == 3
  assert harness.count_files("saved-0-1")


@pytest.mark.parametrize("code", [1, 2, 130])
def test_local_does_not_retry_errors_and_kills_hung_workers(harness, code):
  harness.set_plan(["hang", code], [0, 0])
  assert harness.run("local", "--grace=1", WORKER) == code
  assert harness.count_starts() == 1


def test_local_limits_restarts(harness):
  harness.set_plan(*[[143, 143]] * 3, [0, 0])
  assert harness.run("local", "--restarts=2", WORKER) == 143
  assert harness.count_starts() == 3


@pytest.mark.parametrize(
  ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_local_waits_for_the_checkpoint_when_canceled(harness, send, number):
  harness.set_plan(["train", "train"], [0, 0])
  launcher = harness.start("local", WORKER)
  harness.wait_for_start(0)
  send(launcher.pid, number)
  assert launcher.wait(60) == 128 + number
  assert (harness.count_starts(), harness.count_files("saved-*")) == (1, 2)


@pytest.mark.slow
def test_local_resumes_training_after_a_kill(harness):
  workdir = harness.directory / "it's a $run"
  harness.env["TOY_STEP_SECONDS"] = "0.1"
  launcher = harness.start(
    "local", "tests.toy", f"--workdir={workdir}", "--config.num_steps=40"
  )
  wait_until((workdir / "checkpoints" / "5").exists)
  child = ["pgrep", "-P", str(launcher.pid), "-f", "process_id=1"]
  os.kill(int(subprocess.check_output(child)), signal.SIGKILL)
  assert launcher.wait(300) == 0
  for expected in ("2 process(es)", "restart 1 of", "Resuming from step"):
    assert expected in harness.read_file("err") + harness.read_file("out")
  rows = (workdir / "metrics.jsonl").read_text().splitlines()
  assert [json.loads(row)["step"] for row in rows] == list(range(2, 41, 2))

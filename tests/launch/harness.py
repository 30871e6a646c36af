"""Runs the launchers with fakes of the trainer and of gcloud and kubectl."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

TEST_DIRECTORY = Path(__file__).parent
ROOT = TEST_DIRECTORY.parents[1]
WORKER = "tests.launch.worker"
SPECIAL_CHARACTER_ARGS = [
  "two  spaces ",
  "it's",
  '"quoted"',
  "$HOME `id` $(INDEX) $$(INDEX) $$ $",
  "back\\slash\\\\n\\",
  "new\nline\ttab\r\x01\n",
  "",
  "~",
  "* ; & | # ! {a,b} %s",
  "naïve 記憶",
  "--print",
]


def wait_until(condition, timeout=150):
  deadline = time.monotonic() + timeout
  while not condition():
    assert time.monotonic() < deadline, f"timed out after {timeout} s"
    time.sleep(0.05)


def write_program(path, *command):
  path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
  path.chmod(0o755)


class LauncherHarness:
  """A directory of records, and an environment in which no real cloud CLI runs."""

  def __init__(self, directory):
    self.directory, self.root, self.prefix, self.processes = directory, ROOT, [], []
    (directory / "bin").mkdir()
    for name in ("gcloud", "kubectl"):
      write_program(
        directory / "bin" / name, sys.executable, TEST_DIRECTORY / f"fake_{name}.py"
      )
    self.set_gpu_count(0)
    self.env = os.environ | {
      "PATH": f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
      "PYTHON": sys.executable,
      "JAX_PLATFORMS": "cpu",
      "WORKER_RECORDS": str(directory),
    }
    for name in ("CUDA_VISIBLE_DEVICES", "SSH_AUTH_SOCK", "SSH_AGENT_PID"):
      self.env.pop(name, None)

  def set_gpu_count(self, count):
    listing = "".join(f"GPU {i}: NVIDIA H100 (UUID: GPU-{i})\n" for i in range(count))
    (self.directory / "gpus").write_text(listing)
    script = f"cat {shlex.quote(str(self.directory / 'gpus'))}"
    write_program(self.directory / "bin" / "nvidia-smi", "sh", "-c", script)

  def set_plan(self, *starts):
    self.env["WORKER_PLAN"] = json.dumps(starts)

  def start(self, launcher, *arguments):
    # A test runner in the background ignores SIGINT, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
      open(self.directory / "out", "w") as out,
      open(self.directory / "err", "w") as err,
    ):
      process = subprocess.Popen(
        [*self.prefix, self.root / "launch" / f"{launcher}.sh", *arguments],
        cwd=self.root,
        env=self.env,
        stdin=subprocess.DEVNULL,
        stdout=out,
        stderr=err,
        start_new_session=True,
      )
    self.processes.append(process)
    return process

  def run(self, launcher, *arguments):
    return self.start(launcher, *arguments).wait(150)

  def read_file(self, name):
    return (self.directory / name).read_bytes().decode()

  def read_arguments(self, start, rank):
    return json.loads(self.read_file(f"start-{start}-{rank}"))

  def count_files(self, pattern):
    return len(list(self.directory.glob(pattern)))

  def count_starts(self):
    return self.count_files("start-*-0")

  def wait_for_start(self, start):
    wait_until(lambda: self.count_files(f"start-{start}-*") == 2)

  def read_calls(self):
    """The arguments of each call of gcloud or kubectl."""
    lines = self.read_file("calls").splitlines() if self.count_files("calls") else []
    return [json.loads(line) for line in lines]

  def close(self):
    for process in self.processes:
      with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
      process.wait()

"""Helpers that train the toy task, in this process or others, and read its files."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

import rmc_jax as rmc
from rmc_jax.runs.directory import RunDir
from tests.toy import Toy, get_config

ROOT = Path(__file__).parents[1]


def train(workdir, task=Toy, **changes):
  config = get_config(**changes)
  return rmc.train.run(task(config), config, workdir)


def make_signaling_task(method, predicate, base=Toy):
  """Returns a task that sends SIGTERM to this process from inside `method`."""

  def call_with_signal(self, *arguments):
    if predicate(*arguments):
      os.kill(os.getpid(), signal.SIGTERM)
    return getattr(base, method)(self, *arguments)

  return type("Toy", (base,), {method: call_with_signal})


def read_log(workdir):
  """Returns the logged rows, without the nondeterministic `seconds`."""
  rows = RunDir(workdir).read_metrics()
  return [{k: v for k, v in row.items() if k != "seconds"} for row in rows]


def read_losses(workdir):
  return [row["loss"] for row in read_log(workdir)]


def assert_identical(workdir, expected):
  assert read_log(workdir) == read_log(expected)
  last = read_log(expected)[-1]["step"]
  a, b = (rmc.load(w, Toy(get_config()), step=last).params for w in (workdir, expected))
  jax.tree.map(np.testing.assert_array_equal, a, b)


def read_files(directory):
  return {
    file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()
  }


def start_process(*arguments, module="tests.toy", devices=1, **environment):
  environment = {"JAX_NUM_CPU_DEVICES": devices, **environment}
  return subprocess.Popen(
    [sys.executable, "-m", module, *map(str, arguments)],
    cwd=ROOT,
    env=os.environ | {name: str(value) for name, value in environment.items()},
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
  )


def wait_for_exit(process, code=0):
  try:
    output, _ = process.communicate(timeout=600)
  finally:
    process.kill()
  assert process.returncode == code, output
  return output


def wait_until(condition, *processes):
  deadline = time.monotonic() + 400
  while not condition():
    for process in processes:
      assert process.poll() is None, process.communicate()[0]
    assert time.monotonic() < deadline
    time.sleep(0.002)

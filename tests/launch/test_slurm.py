"""slurm.sh and sweeps on a real Slurm of one node."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.launch.harness import SPECIAL_CHARACTER_ARGS, WORKER, wait_until
from tests.sweep.test_sweep import count_starts, read_table

pytestmark = pytest.mark.slow
# A requeued job waits for cred_expire, and Slurm reads less than 5 as 120.
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={0}/munge.socket,cred_expire=5
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES State=UP
"""


class Slurm:
  def __init__(self, prefix):
    self.prefix = prefix

  def __call__(self, *command, check=True):
    return subprocess.run(
      [*self.prefix, *command], check=check, stdout=subprocess.PIPE, text=True
    ).stdout

  def submit(self, harness, *arguments):
    harness.prefix = self.prefix
    options = ["--ntasks=2", f"--output={harness.directory}/log"]
    assert harness.run("slurm", *options, *arguments) == 0
    return harness.read_file("out").strip()

  def wait_for_outcome(self, job):
    """The job's last state, exit code and number of requeues."""
    wait_until(lambda: not self("squeue", "--noheader"), 300)
    arguments = self("scontrol", "show", "job", job).split()
    fields = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    return fields["JobState"], fields["ExitCode"], int(fields["Restarts"])


@pytest.fixture(scope="module")
def slurm():
  """srun listens on every interface, so all of it gets a network of only loopback."""
  for program in ("munged", "slurmctld", "slurmd", "sbatch", "ip", "unshare"):
    if not shutil.which(program):
      pytest.skip(f"{program} is absent; install slurm-wlm, munge and iproute2")
  if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
    pytest.skip("starting Slurm needs root, and a network namespace")
  with contextlib.ExitStack() as stack:

    def start_daemon(*command, **options):
      process = stack.enter_context(subprocess.Popen(command, **options))
      stack.callback(process.terminate)
      return process

    # A socket's path has to be short, which pytest's directories are not.
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    directory.chmod(0o755)
    (directory / "slurm.conf").write_text(CONFIG.format(directory))
    (directory / "key").touch(0o600)
    (directory / "key").write_bytes(os.urandom(128))
    # Given only 127.0.0.1, getaddrinfo decides that there is no IPv4.
    script = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    network = start_daemon("unshare", "--net", "sh", "-c", script, **pipes)
    assert network.stdout.readline()
    prefix = ["nsenter", f"--net=/proc/{network.pid}/ns/net"]
    prefix += ["env", f"SLURM_CONF={directory}/slurm.conf"]
    files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed")]
    start_daemon("munged", "--foreground", f"--socket={directory}/munge.socket", *files)
    wait_until((directory / "munge.socket").exists, 30)
    start_daemon(*prefix, "slurmctld", "-D")
    start_daemon(*prefix, "slurmd", "-D", "-N", "localhost")
    slurm = Slurm(prefix)
    wait_until(lambda: "idle\n" in slurm("sinfo", "-ho", "%T", check=False), 60)
    yield slurm


@pytest.fixture(autouse=True)
def empty_queue(slurm, harness):
  yield
  slurm("scancel", "--partition=all")
  wait_until(lambda: not slurm("squeue", "--noheader"))
  if harness.count_files("log"):
    print(harness.read_file("log"))


def test_slurm_passes_arguments_unchanged_after_a_crash(slurm, harness):
  harness.set_plan(["hang", "crash"], [0, 0])
  job = slurm.submit(harness, "--grace=1", WORKER, *SPECIAL_CHARACTER_ARGS)
  assert slurm.wait_for_outcome(job) == ("COMPLETED", "0:0", 1)
  for rank in range(2):
    assert harness.read_arguments(1, rank) == [
      *SPECIAL_CHARACTER_ARGS,
      "--distributed=slurm",
    ]


@pytest.mark.parametrize("code", [1, 2])
def test_slurm_does_not_retry_errors(slurm, harness, code):
  harness.set_plan([code, code], [0, 0])
  assert slurm.wait_for_outcome(slurm.submit(harness, WORKER)) == (
    "FAILED",
    f"{code}:0",
    0,
  )


def test_slurm_saves_before_the_time_limit_and_limits_restarts(slurm, harness):
  harness.set_plan(["train", "train"], [143, 143], [0, 0])
  job = slurm.submit(harness, "--time=10", "--restarts=1", WORKER)
  harness.wait_for_start(0)
  slurm("scontrol", "update", f"JobId={job}", "TimeLimit=1")
  state, _, restarts = slurm.wait_for_outcome(job)
  assert (state, restarts, harness.count_files("saved-0-*")) == ("FAILED", 1, 2)


def test_slurm_saves_when_preempted_or_canceled(slurm, harness):
  harness.set_plan(["train", "train"], ["train", "train"], [0, 0])
  job = slurm.submit(harness, WORKER)
  harness.wait_for_start(0)
  slurm("scontrol", "requeue", job)
  harness.wait_for_start(1)
  slurm("scancel", job)
  state, _, restarts = slurm.wait_for_outcome(job)
  assert (state, restarts, harness.count_files("saved-*")) == ("CANCELLED", 1, 4)


def test_slurm_counts_scheduler_requeues_as_restarts(slurm, harness):
  harness.set_plan(["train", "train"], [0, 0])
  job = slurm.submit(harness, "--restarts=0", WORKER)
  harness.wait_for_start(0)
  slurm("scontrol", "requeue", job)
  assert slurm.wait_for_outcome(job) == ("FAILED", "1:0", 1)
  assert harness.count_starts() == 1


def test_sweep_runs_as_a_slurm_array(slurm, harness):
  workdir = harness.directory / "grid"
  sweep = [sys.executable, "-m", "rmc_jax", "sweep", "tests.sweep.fake_experiment"]
  sweep += [f"--workdir={workdir}", "--vary", "a", "2", "3", "--seeds=0-1"]
  options = (
    "--array=0-3",
    f"--chdir={harness.root}",
    f"--output={harness.directory}/log",
  )
  script = f"{shlex.join(sweep)} --index=$SLURM_ARRAY_TASK_ID"
  slurm("sbatch", *options, "--wrap", script)
  wait_until(lambda: not slurm("squeue", "--noheader"))
  assert list(count_starts(workdir).values()) == [1] * 4
  scores = [(row["seed 0"], row["seed 1"]) for row in read_table(workdir)]
  assert scores == [("2", "2.01"), ("3", "3.01")]


def test_slurm_resumes_training_after_a_requeue(slurm, harness):
  workdir = harness.directory / "it's a $run"
  harness.env["TOY_STEP_SECONDS"] = "0.1"
  flags = [f"--workdir={workdir}", "--config.num_steps=40"]
  job = slurm.submit(harness, "tests.toy", *flags, "--coordinator=127.0.0.1:7000")
  wait_until((workdir / "checkpoints" / "5").exists)
  slurm("scontrol", "requeue", job)
  assert slurm.wait_for_outcome(job) == ("COMPLETED", "0:0", 1)
  for expected in ("2 process(es)", "Saved step", "Resuming from step"):
    assert expected in harness.read_file("log")
  rows = (workdir / "metrics.jsonl").read_text().splitlines()
  assert [json.loads(row)["step"] for row in rows] == list(range(2, 41, 2))

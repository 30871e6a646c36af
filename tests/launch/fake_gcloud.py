"""A fake of `gcloud compute tpus tpu-vm`, with two directories as the TPU's hosts.

The flags, states and exit codes follow the source of Google Cloud CLI 528.0.0.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

FLAGS = {
  "create": ["--accelerator-type", "--version", "--labels"],
  "delete": [],
  "list": ["--format"],
  "scp": ["--worker"],
  "ssh": ["--worker", "--command"],
}


def parse_flags(verb, arguments):
  parser = argparse.ArgumentParser(allow_abbrev=False)
  parser.add_argument("names", nargs="*")
  parser.add_argument("--project")
  parser.add_argument("--quiet", action="store_true", required=True)
  for flag in ["--zone", *FLAGS[verb]]:
    parser.add_argument(flag, required=True)
  if verb == "create":
    parser.add_argument("--spot", action="store_true")
  return parser.parse_args(arguments)


def run_on_hosts(command, home_directories):
  """Returns the first failure in the order of the hosts, once all have ended."""
  shells = [
    subprocess.Popen(
      ["bash", "-c", command],
      cwd=home,
      env=os.environ | {"HOME": str(home), "WORKER_HOST": str(rank)},
      start_new_session=True,  # Ctrl-C is not forwarded to a host.
    )
    for rank, home in enumerate(home_directories)
  ]
  codes = [shell.wait() for shell in shells]
  return next((code for code in codes if code), 0)


def require_key_in_agent():
  """Stricter than VerifyKeyInAgent, which only warns if it cannot list any keys."""
  key = Path.home() / ".ssh/google_compute_engine"
  fingerprint = subprocess.check_output(["ssh-keygen", "-lf", key]).split()[1]
  if fingerprint not in subprocess.run(["ssh-add", "-l"], capture_output=True).stdout:
    sys.exit("SSH Key is not present in the SSH agent")


def main():
  directory = Path(os.environ["WORKER_RECORDS"])
  if sys.argv[1:4] == ["storage", "buckets", "describe"]:
    errors = {"gs://missing": "not found: 404.", "gs://private": "HTTPError 403"}
    sys.exit(errors.get(sys.argv[4]))
  assert sys.argv[1:4] == ["compute", "tpus", "tpu-vm"]
  verb, flags = sys.argv[4], parse_flags(sys.argv[4], sys.argv[5:])
  with open(directory / "calls", "a") as calls:
    print(json.dumps(sys.argv[4:]), file=calls)
  tpu, home_directories = directory / "tpu", [directory / "host0", directory / "host1"]
  if verb == "list":
    print("pod-2\tREADY\trmc-jax")
    if tpu.exists():
      print("pod", *tpu.read_text().split(), sep="\t")
  elif verb == "create":
    if (directory / "no_capacity").exists():
      (directory / "no_capacity").unlink()
      sys.exit("no capacity")
    assert not tpu.exists()
    labels = dict(pair.split("=") for pair in flags.labels.split(","))
    tpu.write_text(f"READY {labels['made-by']}")
    if (directory / "create_timeout").exists():
      sys.exit("the operation timed out")
  elif verb == "delete":
    tpu.unlink()
    for home in home_directories:
      shutil.rmtree(home)
  elif not tpu.read_text().startswith("READY"):
    sys.exit("the TPU is not ready")
  elif verb == "scp":
    require_key_in_agent()
    (directory / "agent_socket").write_text(os.environ["SSH_AUTH_SOCK"])
    assert flags.worker == "all"
    for home in home_directories:
      home.mkdir(exist_ok=True)
      shutil.copy(flags.names[0], home / flags.names[1].removeprefix("pod:"))
  else:
    assert flags.worker == "all"
    code = run_on_hosts(flags.command, home_directories)
    if code and (directory / "preempt_next").exists():
      (directory / "preempt_next").unlink()
      tpu.write_text(tpu.read_text().replace("READY", "PREEMPTED"))
    sys.exit(code)


if __name__ == "__main__":
  main()

"""A fake of kubectl and a cluster, which runs an Indexed Job's pods as processes.

It follows the API reference for `Container.command` and `podFailurePolicy`, and the Job
controller's backoff_utils.go. It records each backoff delay instead of sleeping. The
file `evictions` lists, for each start of the trainers, the index to evict.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def start_pod(container, index):
  env = {
    entry["name"]: {INDEX: str(index)}[entry["valueFrom"]["fieldRef"]["fieldPath"]]
    for entry in container["env"]
  }

  def expand_reference(match):
    return "$" if match[0] == "$$" else env.get(match[1], match[0])

  arguments = [
    re.sub(r"\$\$|\$\(([^)]*)\)", expand_reference, w) for w in container["command"]
  ]
  return subprocess.Popen(arguments, env=os.environ | env)


def get_failure_action(rules, code, evicted):
  for rule in rules:
    conditions = [condition["type"] for condition in rule.get("onPodConditions", [])]
    if evicted and "DisruptionTarget" in conditions:
      return rule["action"]
    if codes := rule.get("onExitCodes"):  # noqa: SIM102
      if (code in codes["values"]) == (codes["operator"] == "In"):
        return rule["action"]
  return "Count"


def run_job(spec, directory, pods):
  """Returns the Job's final condition. `pods` holds the running pods by index."""
  (container,) = spec["template"]["spec"]["containers"]
  file = directory / "evictions"
  evictions = dict(enumerate(json.loads(file.read_text()) if file.exists() else []))
  failures, evicted = [0] * spec["completions"], set()
  pods |= {index: start_pod(container, index) for index in range(spec["completions"])}
  while pods:
    time.sleep(0.01)
    for start, index in list(evictions.items()):
      if len(list(directory.glob(f"start-{start}-*"))) == 2:
        evicted.add(evictions.pop(start))
        pods[index].terminate()
    for index in [index for index, pod in pods.items() if pod.poll() is not None]:
      if not (code := pods.pop(index).returncode):
        continue
      rules = spec["podFailurePolicy"]["rules"]
      if get_failure_action(rules, code, index in evicted) == "FailJob":
        return "PodFailurePolicy"
      evicted.discard(index)
      failures[index] += 1
      if failures[index] > spec["backoffLimitPerIndex"]:
        assert spec["maxFailedIndexes"] == 0
        return "MaxFailedIndexesExceeded"
      with open(directory / "delays", "a") as delays:
        print(min(10 * 2 ** (failures[index] - 1), 600), file=delays)
      pods[index] = start_pod(container, index)
  return "Complete"


def main():
  directory = Path(os.environ["WORKER_RECORDS"])
  with open(directory / "calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
  parser = argparse.ArgumentParser(allow_abbrev=False)
  parser.add_argument("--namespace")
  verbs = parser.add_subparsers(dest="verb")
  verbs.add_parser("create").add_argument("--filename", choices=["-"], required=True)
  get = verbs.add_parser("get")
  get.add_argument("names", nargs="+")
  get.add_argument("--ignore-not-found", action="store_true", required=True)
  get.add_argument("--output", choices=["name"], required=True)
  if parser.parse_args().verb == "create":
    _, job = json.load(sys.stdin)["items"]
    pods = {}
    (directory / "job").write_text(run_job(job["spec"], directory, pods))
    for pod in pods.values():
      pod.terminate()
      pod.wait()
  elif (directory / "job").exists():
    print("job.batch/run")


if __name__ == "__main__":
  main()

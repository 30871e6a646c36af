"""Copies finished runs to results/GROUP/seedN, without checkpoints or local paths."""

import argparse
import os
from pathlib import Path

import jax

import rmc_jax
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.metrics import is_validation

ROOT = Path(__file__).parent


def add_run(group: str, workdir: str, machine: str) -> None:
  source = RunDir(workdir)
  record, result = source.read_record(), source.read_result()
  if result is None:
    raise SystemExit(f"{workdir} has not finished: it has no result.json")
  config = record["config"]
  for key in config["data"].keys() & {"path", "cache_dir"}:
    config["data"][key] = os.path.basename(config["data"][key])
  parameter_count = sum(a.size for a in jax.tree.leaves(rmc_jax.load(workdir).params))
  target = RunDir(ROOT / group / f"seed{config['seed']}")
  target.path.mkdir(parents=True, exist_ok=True)
  target.write_json("config.json", record)
  target.write_json(
    "result.json", result | {"parameters": parameter_count, "on": machine}
  )
  target.write_metrics([row for row in source.read_metrics() if is_validation(row)])


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("group", help="such as nth_farthest/paper_core")
  parser.add_argument("workdirs", nargs="+")
  parser.add_argument("--on", required=True, help='such as "2 idle cores"')
  arguments = parser.parse_args()
  for workdir in arguments.workdirs:
    add_run(arguments.group, workdir, arguments.on)


if __name__ == "__main__":
  main()

"""A fake experiment, whose accuracy is `a * b + seed / 100`."""

import json
import os
import sys
from pathlib import Path

flags = dict(flag.lstrip("-").partition("=")[::2] for flag in sys.argv[1:])
if "config.typo" in flags:
  sys.exit("error: unknown config key 'typo'")
if "check_keys" not in flags:
  a, b, seed = (flags.get(f"config.{key}", 1) for key in ("a", "b", "seed"))
  workdir = Path(flags["workdir"])
  workdir.mkdir(exist_ok=True)
  with open(workdir / "starts", "a") as starts:
    print(json.dumps(flags), file=starts)
  # Like the trainer, it rejects a directory whose stored config or data differs.
  config = {"a": a, "b": b, "seed": seed, "learner": os.environ.get("PRESET_LEARNER")}
  config |= {"data": {"path": flags.get("config.data.path")}}
  record = {"format": 1, "task": "fake", "config": config}
  record["data"] = {"tokens": os.environ.get("DATA_DIGEST", "original")}
  file = workdir / "config.json"
  if file.exists() and json.loads(file.read_text()) != record:
    print(f"error: {workdir} holds another run", file=sys.stderr)
    sys.exit(2)
  file.write_text(json.dumps(record))
  if a == os.environ.get("FAIL_AT"):
    sys.exit("error: the loss is not finite")
  if a == "crash":
    os.kill(os.getpid(), 9)
  accuracy = float(a) * float(b) + int(seed) / 100
  rows = [{"step": step, "valid/accuracy": accuracy / step} for step in (2, 4)]
  (workdir / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
  result = {"accuracy": accuracy, "loss": 7, "best_step": 2, "step": 4, "seconds": 90}
  (workdir / "result.json").write_text(json.dumps(result))

"""A fake experiment, whose validation error is the distance to a cell's best rate.

The test error prefers the lowest rate, so that a selection on test would be detected.
"""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

BEST_RATES = {"rmc": 0.003, "lstm": 0.027, "gru": 1e-9, "mingru": 0.003}

flags = dict(flag.lstrip("-").partition("=")[::2] for flag in sys.argv[1:])
cell, seed = flags["config.model.core"], int(flags["config.seed"])
rate, workdir = float(flags["config.optimizer.learning_rate"]), Path(flags["workdir"])
workdir.mkdir(exist_ok=True)
with open(workdir / "starts", "a") as starts:
  print(json.dumps(flags), file=starts)
record = {"format": 1, "task": "fake", "config": {}, "data": {"digest": "a"}}
(workdir / "config.json").write_text(json.dumps(record))
if os.environ.get("STOP_AT") == f"{cell},{seed}":
  os.kill(os.getppid(), signal.SIGTERM)
  time.sleep(60)  # Until the signal is forwarded.
if os.environ.get("FAIL_AT") == f"{cell},{seed}":
  sys.exit("error: out of memory <b>")
if rate > 0.05 or cell == "dnc":
  sys.exit("error: the loss, gradient or update is not finite at step 2")
error = abs(math.log10(rate / BEST_RATES[cell])) + seed
if cell == "mingru" and rate < 0.002:
  error = math.nan
(workdir / "metrics.jsonl").write_text(
  json.dumps({"step": 4, "valid/error": error}) + "\n"
)
result = {"error": rate + 2 * seed, "best_step": 4, "step": 4, "seconds": 10 + seed}
(workdir / "result.json").write_text(json.dumps(result))

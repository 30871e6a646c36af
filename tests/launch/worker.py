"""A fake trainer, one of two processes, which records its starts and saves.

WORKER_PLAN lists, for each start, what each process does: exit with a code, "crash",
"train" until SIGTERM and then save, or "hang" through SIGTERM.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main():
  directory = Path(os.environ["WORKER_RECORDS"])
  ids = [argument for argument in sys.argv if argument.startswith("--process_id=")]
  rank = int(
    ids[0].partition("=")[2]
    if ids
    else os.environ.get("WORKER_HOST") or os.environ["SLURM_PROCID"]
  )
  start = len(list(directory.glob(f"start-*-{rank}")))
  action = json.loads(os.environ["WORKER_PLAN"])[start][rank]
  received_signals = []
  signal.signal(signal.SIGTERM, lambda *_: received_signals.append(True))
  temporary_path = directory / f"temporary_path-{rank}"
  temporary_path.write_text(json.dumps(sys.argv[1:]))
  temporary_path.rename(directory / f"start-{start}-{rank}")
  signal.alarm(100)  # So that a failed test leaves nothing running.
  while not (directory / f"start-{start}-{1 - rank}").exists():
    time.sleep(0.01)
  if action == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
  while action == "hang" or (action == "train" and not received_signals):
    time.sleep(0.01)
  if action == "train":
    time.sleep(0.5)  # A launcher that does not wait for the save loses it.
    print("saving", flush=True)
    (directory / f"saved-{start}-{rank}").touch()
    sys.exit(143)
  sys.exit(action)


if __name__ == "__main__":
  main()

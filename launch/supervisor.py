"""Restarts the trainer inside its pod. kubernetes.sh passes this file to `python -c`.

Arguments: MAX_RESTARTS "FINAL EXIT CODES" COMMAND...
"""

import signal
import subprocess
import sys


def supervise_trainer(max_restarts: int, final_codes: set[int], argv: list[str]) -> int:
  """Runs `argv` until a final exit code or SIGTERM, and returns the pod's exit code."""
  trainer: subprocess.Popen | None = None
  terminating = False

  def forward_sigterm(*_: object) -> None:
    nonlocal terminating
    terminating = True
    if trainer:
      trainer.terminate()

  signal.signal(signal.SIGTERM, forward_sigterm)
  for start in range(1, max_restarts + 2):
    trainer = subprocess.Popen(argv)
    if terminating:  # The signal arrived before this process existed.
      trainer.terminate()
    code = trainer.wait()
    code = code if code >= 0 else 128 - code
    if terminating or code in final_codes:
      return code
    print(f"exit code {code} on start {start} of {max_restarts + 1}", file=sys.stderr)
  return 1  # A final exit code, so the Job fails.


if __name__ == "__main__":
  codes = set(map(int, sys.argv[2].split()))
  sys.exit(supervise_trainer(int(sys.argv[1]), codes, sys.argv[3:]))

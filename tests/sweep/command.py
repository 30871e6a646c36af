"""Runs `rmc sweep` or `rmc compare` in this process."""

import shlex

from rmc_jax.__main__ import main


def run_command(command, module, workdir, flags):
  """Returns the exit code."""
  try:
    main([command, module, f"--workdir={workdir}", *shlex.split(flags)])
  except SystemExit as exit_request:
    return exit_request.code
  return 0

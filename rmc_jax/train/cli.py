"""The command line of an experiment."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence

import jax
from ml_collections import ConfigDict

from rmc_jax.config.overrides import get_flag_keys
from rmc_jax.config.sources import (
  DEFAULT_PRESET,
  GetConfig,
  get_default_values,
  resolve_config,
)
from rmc_jax.config.validation import check_config, report_invalid_config
from rmc_jax.errors import TrainingError, UsageError, find_closest_match
from rmc_jax.formatting import format_metrics
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.resuming import restore_migrated_values
from rmc_jax.train import processes, runner, runtime
from rmc_jax.train.dry_run import dry_run
from rmc_jax.train.progress import log_to_console
from rmc_jax.train.task import Task


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
  """Prints an expected error as one line, and exits with its status code."""
  runtime.suppress_orbax_tracebacks()
  try:
    yield
  except (UsageError, TrainingError, OSError) as error:
    print(f"error: {error}", file=sys.stderr)
    raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
  except (MemoryError, jax.errors.JaxRuntimeError) as error:
    if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
      raise
    detail = str(error).partition("\n")[0]
    print(f"error: out of memory. {detail}", file=sys.stderr)
    raise SystemExit(1) from None
  except KeyboardInterrupt:
    raise SystemExit(130) from None


def _make_parser(name: str, get_config: GetConfig) -> argparse.ArgumentParser:
  defaults = get_default_values(get_config)
  parser = argparse.ArgumentParser(
    description=get_config.__globals__["__doc__"],
    epilog=f"config keys, with their values in the {DEFAULT_PRESET} preset:\n"
    + "\n".join(
      f"  --config.{key}={value!r}" for key, value in sorted(defaults.items())
    ),
    formatter_class=argparse.RawDescriptionHelpFormatter,
    allow_abbrev=False,
  )
  parser.add_argument(
    "--config",
    default=DEFAULT_PRESET,
    help="a preset, FILE.py:PRESET, or a run's config.json (default: %(default)s)",
  )
  parser.add_argument(
    "--workdir",
    help=f"the run directory (default: runs/{name}-PRESET, plus a digest of any "
    "overrides). If it holds this run already, the run resumes",
  )
  parser.add_argument(
    "--init_from",
    metavar="RUN",
    help="fine-tune: take the initial parameters from this run or export, as far as "
    "they match the model. The same as --config.init_from=RUN",
  )
  planning = parser.add_argument_group("planning a run")
  planning.add_argument(
    "--dry_run",
    action="store_true",
    help="print the parameters, sharding and bytes per device, lower the update for "
    "--devices of --platform, which need not be present, and write nothing",
  )
  planning.add_argument(
    "--check_keys",
    action="store_true",
    help="only check that the preset, flags and keys exist and the values' types",
  )
  planning.add_argument(
    "--devices", type=int, default=64, help="(default: %(default)s)"
  )
  planning.add_argument(
    "--platform", choices=("tpu", "cuda", "cpu"), default="tpu", help="(default: tpu)"
  )
  cluster = parser.add_argument_group(
    "distributed training (one command in every process)"
  )
  cluster.add_argument(
    "--distributed",
    choices=runtime.CLUSTERS,
    help="the cluster discovery method: the flags below, Slurm's variables, or "
    "JAX's auto-detection, as on Cloud TPU",
  )
  cluster.add_argument("--coordinator", metavar="HOST:PORT", help="process 0's address")
  cluster.add_argument("--num_processes", type=int, help="the number of processes")
  cluster.add_argument("--process_id", type=int, help="this process's index, from 0")
  cluster.add_argument(
    "--local_device_ids",
    type=_parse_integers,
    metavar="0,1,...",
    help="this host's GPUs to use (default: one under Slurm, otherwise all)",
  )
  return parser


def _parse_integers(text: str) -> list[int]:
  return [int(item) for item in text.split(",")]


def _join_cluster(arguments: argparse.Namespace) -> None:
  names = ("coordinator", "num_processes", "process_id", "local_device_ids")
  cluster = {name: getattr(arguments, name) for name in names}
  if arguments.distributed:
    runtime.join_cluster(arguments.distributed, **cluster)
  elif orphans := [name for name in names if cluster[name] is not None]:
    raise UsageError(f"--{orphans[0]} needs --distributed")


def main(
  name: str,
  make_task: Callable[[ConfigDict], Task],
  get_config: GetConfig,
  argv: Sequence[str] | None = None,
) -> None:
  """Runs an experiment from its command line, and prints the result.

  Args:
    name: the experiment's name, for the default run directory.
    make_task: builds the task from the final config.
    get_config: returns a preset's config. Its module's docstring is the `--help` text.
      If it has further parameters, such as `task`, overrides of the config keys with
      those names are passed to it, so that the preset can depend on them.
    argv: the arguments; by default `sys.argv[1:]`.

  Example:
    if __name__ == "__main__":
      cli.main("recall", Recall, get_config)
  """
  with exit_on_error():
    arguments, flags = _make_parser(name, get_config).parse_known_args(argv)
    for flag in (flag.partition("=")[0] for flag in flags):
      if flag.startswith("--") and not flag.startswith(("--config.", "--noconfig.")):
        known = [
          *vars(arguments),
          *(f"config.{key}" for key in get_default_values(get_config)),
        ]
        raise UsageError(
          f"unknown flag {flag}; did you mean --{find_closest_match(flag[2:], known)}?"
        )
    if arguments.init_from is not None:
      flags.append(f"--config.init_from={arguments.init_from}")
    config, label = resolve_config(arguments.config, flags, get_config)
    if arguments.check_keys:
      return
    check_config(config)
    if arguments.config.endswith(".json"):
      make_task = report_invalid_config(arguments.config)(make_task)
    workdir = arguments.workdir or os.path.join("runs", f"{name}-{label}")
    if arguments.dry_run:
      print(dry_run(make_task(config), config, arguments.devices, arguments.platform))
      return
    _join_cluster(arguments)
    runtime.enable_compilation_cache()
    with log_to_console(not arguments.distributed or processes.is_leader()):
      flag_keys = get_flag_keys(flags)
      config = restore_migrated_values(config, workdir, lambda k: k not in flag_keys)
      task = make_task(config)
      if not arguments.distributed:
        microbatch_size = max(1, config.batch_size // config.sharding.accumulate)
        runtime.use_cpu_cores(microbatch_size, task.cpu_tile())
      result = runner.train_and_report(task, config, workdir)
    if processes.is_leader():
      print(f"test: {format_metrics(result)}")
      if (RunDir(workdir).path / "report.html").exists():
        print(f"report: {os.path.join(workdir, 'report.html')}")

"""Commands for runs and trained models. To train, use `python -m experiments.NAME`."""

import argparse
import inspect
import sys
from collections.abc import Sequence

from rmc_jax.commands import compare, models, pages, predict, sweep
from rmc_jax.train import runtime
from rmc_jax.train.cli import exit_on_error
from rmc_jax.train.progress import log_to_console

_COMMANDS = {
  pages.demo: pages.add_demo_arguments,
  models.evaluate: models.add_evaluate_arguments,
  predict.predict: predict.add_predict_arguments,
  models.sample: models.add_sample_arguments,
  models.export: models.add_export_arguments,
  pages.report: pages.add_report_arguments,
  sweep.sweep: sweep.add_sweep_arguments,
  compare.compare: compare.add_compare_arguments,
}


def _make_parser() -> argparse.ArgumentParser:
  parser = argparse.ArgumentParser("rmc", description=__doc__, suggest_on_error=True)
  commands = parser.add_subparsers(required=True, metavar="COMMAND")
  for function, add_arguments in _COMMANDS.items():
    text = inspect.getdoc(function) or ""
    command = commands.add_parser(
      function.__name__,
      help=text.partition("\n")[0],
      description=text,
      formatter_class=argparse.RawDescriptionHelpFormatter,
      allow_abbrev=False,
    )
    command.set_defaults(function=function)
    add_arguments(command)
  return parser


def main(argv: Sequence[str] | None = None) -> None:
  rmc_arguments, flags = sweep.split_flags(sys.argv[1:] if argv is None else argv)
  arguments = _make_parser().parse_args(rmc_arguments, argparse.Namespace(flags=flags))
  runtime.enable_compilation_cache()
  with exit_on_error(), log_to_console():
    arguments.function(arguments)


if __name__ == "__main__":
  main()

"""The commands that write an HTML page."""

import argparse
import webbrowser
from pathlib import Path

import platformdirs

import rmc_jax
from rmc_jax.commands.user_task import import_task_factory
from rmc_jax.config.pretrained import PRETRAINED_ROOT, list_pretrained_models
from rmc_jax.errors import UsageError
from rmc_jax.report.pages import render_comparison, render_report, write_report
from rmc_jax.runs.directory import RunDir
from rmc_jax.train.protocols import make_visualizations
from rmc_jax.trained import TrainedModel

PRETRAINED = PRETRAINED_ROOT / "nth_farthest"


def _write_page(file: str | Path, page: str) -> Path:
  file = Path(file).expanduser().absolute()
  file.parent.mkdir(parents=True, exist_ok=True)
  file.write_bytes(page.encode())
  print(file)
  return file


def _render_model_report(rundir: RunDir, model: TrainedModel) -> str:
  """Returns the report of `rundir`, with visualizations that `model` computes now."""
  visualizations = make_visualizations(model.task, model.params).to_json()
  return render_report(rundir, rundir.read_result(), visualizations)


def report(arguments: argparse.Namespace) -> None:
  """Write a run's report.html, also before it ends, or a page that compares runs."""
  first, *others = rundirs = list(map(RunDir, arguments.workdirs))
  if others and arguments.task:
    raise UsageError(f"--task applies to one run, got {len(rundirs)}")
  if arguments.task:
    model = rmc_jax.load(first.path, make_task=import_task_factory(arguments.task))
    page = _render_model_report(first, model)
    if arguments.output:
      _write_page(arguments.output, page)
    else:
      first.write("report.html", page)
      print(first.path / "report.html")
  elif others:
    _write_page(arguments.output or "comparison.html", render_comparison(rundirs))
  elif arguments.output:
    _write_page(
      arguments.output,
      render_report(first, first.read_result(), first.read_visualizations()),
    )
  else:
    write_report(first, first.read_result())
    print(first.path / "report.html")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "workdirs", nargs="+", metavar="workdir", help="a run's directory"
  )
  parser.add_argument(
    "--output", help="the page (default: in the run's directory, or comparison.html)"
  )
  parser.add_argument(
    "--task",
    metavar="FILE.py:NAME",
    help="your own task, whose `show` then replaces the run's stored visualizations",
  )


def demo(arguments: argparse.Namespace) -> None:
  """Open the report and the attention explorer of a pretrained model."""
  rundir = RunDir(PRETRAINED_ROOT / arguments.model)
  page = _render_model_report(rundir, rmc_jax.load(rundir.path))
  default = platformdirs.user_cache_path("rmc_jax") / "demo.html"
  file = _write_page(arguments.output or default, page)
  if not arguments.output:
    webbrowser.open(file.as_uri())


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "model",
    nargs="?",
    default=PRETRAINED.name,
    choices=list_pretrained_models(),
    help="the pretrained model (default: %(default)s)",
  )
  parser.add_argument("--output", help="only write the page, to this file")

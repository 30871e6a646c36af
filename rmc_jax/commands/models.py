"""The commands that run a trained model."""

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import rmc_jax.export
from rmc_jax.commands.user_task import import_task_factory
from rmc_jax.config.pretrained import is_pretrained
from rmc_jax.errors import UsageError
from rmc_jax.report.pages import write_report
from rmc_jax.runs.directory import RunDir
from rmc_jax.train import runtime
from rmc_jax.train.protocols import FileSampler, find_protocol
from rmc_jax.trained import TrainedModel, load

_DEFAULT_CONTEXT_LENGTHS = (10, 25, 50, 100, 200, 300, 400, 500)


def get_set_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
  """Returns those of the flags `names` that the command line has."""
  values = vars(arguments)
  return {name: values[name] for name in names if values[name] is not None}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
  """Declares the arguments that `load_model` reads."""
  parser.add_argument(
    "workdir", help="a run directory, an export, or pretrained:NAME as in rmc demo"
  )
  parser.add_argument(
    "--step", type=int, help="the checkpoint (default: the best on validation)"
  )
  parser.add_argument(
    "--task",
    metavar="FILE.py:NAME",
    help="your own task, also as MODULE:NAME: a class or function that takes the "
    "run's config or no argument",
  )


def load_model(
  arguments: argparse.Namespace, data_path: str | None = None
) -> TrainedModel:
  """Loads the model that the command line names."""
  make_task = import_task_factory(arguments.task) if arguments.task else None
  return load(
    arguments.workdir, step=arguments.step, data_path=data_path, make_task=make_task
  )


def evaluate(arguments: argparse.Namespace) -> None:
  """Print a checkpoint's metrics as JSON."""
  runtime.use_cpu_cores(32, None)
  model = load_model(arguments, arguments.data_path)
  options = get_set_options(arguments, "text", "by_frequency", "by_context")
  for name, default in {
    "by_frequency": (100, 10_000),
    "by_context": _DEFAULT_CONTEXT_LENGTHS,
  }.items():
    if options.get(name) == []:
      options[name] = default
  metrics = model.evaluate(arguments.split, **options)
  print(json.dumps(metrics | {"step": model.step}))
  subject = f"{os.path.basename(arguments.text or arguments.split)}, step {model.step}"
  if tables := {
    f"Perplexity {name.replace('_', ' ')}: {subject}": metrics[name]
    for name in sorted(options.keys() - {"text"})
  }:
    rundir = RunDir(arguments.workdir)
    rundir.write_json("analyses.json", rundir.read_analyses() | tables)
    write_report(rundir, rundir.read_result())
    print(f"plots: {rundir.path / 'report.html'}", file=sys.stderr)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
  add_model_arguments(parser)
  subject = parser.add_mutually_exclusive_group()
  subject.add_argument("--split", default="test", help="valid or test (the default)")
  subject.add_argument(
    "--text", metavar="FILE", help="a text file for a language model to score"
  )
  language = parser.add_argument_group("language models")
  language.add_argument("--data_path", help="the corpus, if it has moved")
  language.add_argument(
    "--by_frequency",
    nargs="*",
    type=int,
    metavar="COUNT",
    help="also report perplexity by word frequency, in buckets split at these "
    "training counts (default: 100 10000)",
  )
  language.add_argument(
    "--by_context",
    nargs="*",
    type=int,
    metavar="LENGTH",
    help="also report perplexity with these context lengths (default: "
    f"{' '.join(map(str, _DEFAULT_CONTEXT_LENGTHS))})",
  )


@contextlib.contextmanager
def suppress_broken_pipe() -> Iterator[None]:
  """Ends output without an error if the reader of standard output has closed it."""
  try:
    yield
  except BrokenPipeError:  # As with `| head`. Python would flush again as it exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def sample(arguments: argparse.Namespace) -> None:
  """Continue a text, answer a program, or animate an episode."""
  model = load_model(arguments)
  options = get_set_options(
    arguments, "prompt", "length", "temperature", "top_k", "seed", "output"
  )
  if sampler := find_protocol(model.task, FileSampler):
    name = sampler.get_sample_filename(model.step, arguments.seed or 0)
    options.setdefault("output", os.path.join(arguments.workdir, name))
  if isinstance(sys.stdout, io.TextIOWrapper):
    # The terminal's encoding may lack characters of the vocabulary.
    sys.stdout.reconfigure(errors="replace")
  with suppress_broken_pipe():
    for text in model.sample(**options):
      print(text, end="", flush=True)
    print()


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
  add_model_arguments(parser)
  parser.add_argument("--prompt", help="the text to continue, or the program")
  parser.add_argument("--seed", type=int, help="(default: 0)")
  parser.add_argument("--output", help="an agent's GIF (default: in the run directory)")
  language = parser.add_argument_group("language models")
  language.add_argument("--length", type=int, help="tokens to generate (default: 200)")
  language.add_argument(
    "--temperature", type=float, help="0 is greedy decoding (default: 1)"
  )
  language.add_argument(
    "--top_k", type=int, help="sample from the k most probable tokens"
  )


def export(arguments: argparse.Namespace) -> None:
  """Write safetensors weights, and programs for JAX or for ONNX Runtime."""
  if is_pretrained(arguments.workdir) and not arguments.output:
    raise UsageError(f"{arguments.workdir} is read-only, so --output is required")
  name = "export" if arguments.format == "jax" else f"export-{arguments.format}"
  output_directory = arguments.output or os.path.join(arguments.workdir, name)
  if "://" in output_directory:
    raise UsageError(f"--output must be a local directory, got {output_directory}")
  model = load_model(arguments)
  rmc_jax.export.export(
    model, output_directory, arguments.length, format=arguments.format
  )
  print(output_directory)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
  add_model_arguments(parser)
  parser.add_argument(
    "--format",
    choices=rmc_jax.export.FORMATS,
    default="jax",
    help="jax.export programs (the default), or ONNX, which needs the extra `onnx`",
  )
  parser.add_argument(
    "--output", help="a new directory (default: WORKDIR/export or WORKDIR/export-onnx)"
  )
  parser.add_argument(
    "--length",
    type=int,
    help="fix the sequence length (default: any length if the task allows it, "
    "otherwise that of training)",
  )

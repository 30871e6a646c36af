"""`rmc predict`: a trained model's predictions for a file."""

import argparse
import io
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from rmc_jax.commands.models import (
  add_model_arguments,
  get_set_options,
  load_model,
  suppress_broken_pipe,
)
from rmc_jax.data.files import require_existing_path
from rmc_jax.errors import UsageError
from rmc_jax.files import write_atomically

_WRITERS = {".csv": pyarrow.csv.write_csv, ".parquet": pyarrow.parquet.write_table}


def _check_output_path(output_path: Path, input_path: Path) -> None:
  if output_path.suffix.lower() not in _WRITERS:
    raise UsageError(f"--output must end in .csv or .parquet, got {output_path}")
  require_existing_path(output_path.parent, "the directory of --output")
  if output_path.exists() and output_path.samefile(input_path):
    raise UsageError(f"--output={output_path} would overwrite the input file")


def predict(arguments: argparse.Namespace) -> None:
  """Write a model's predictions for a file of sequences or vectors."""
  input_path = require_existing_path(arguments.file, "FILE")
  output_path = arguments.output and Path(arguments.output).expanduser()
  if output_path:
    _check_output_path(output_path, input_path)
  options = get_set_options(arguments, "n", "m")
  predictions = load_model(arguments).predict_file(input_path, **options)
  buffer = io.BytesIO()
  _WRITERS[output_path.suffix.lower() if output_path else ".csv"](predictions, buffer)
  if output_path:
    write_atomically(output_path, buffer.getvalue())
    return
  with suppress_broken_pipe():
    sys.stdout.buffer.write(buffer.getvalue())
    sys.stdout.flush()


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
  add_model_arguments(parser)
  parser.add_argument(
    "file",
    metavar="FILE",
    help="sequences with the run's input columns. For Nth Farthest, a .npy array of "
    "vectors, or a table with the column `label` and one for each coordinate",
  )
  parser.add_argument(
    "--output", help="a .csv or .parquet file (default: CSV on standard output)"
  )
  ranking = parser.add_argument_group("Nth Farthest")
  ranking.add_argument(
    "--n", type=int, help="the rank, where 1 is the farthest (default: each)"
  )
  ranking.add_argument("--m", help="the label of the reference vector (default: each)")

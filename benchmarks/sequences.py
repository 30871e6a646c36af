"""The CPU time and peak memory of loading sequences, and of `rmc predict`.

Each measurement is a new process. The data has 10 numeric inputs, an ID and a class in
each row, and 50 rows in each sequence.
"""

import argparse
import concurrent.futures
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from ml_collections import ConfigDict

from benchmarks.worker import get_peak_mib
from rmc_jax.__main__ import main as run_command
from rmc_jax.formatting import format_markdown_table
from rmc_jax.tasks.sequences import Sequences, sequences_config
from rmc_jax.train import run

_INPUT_COUNT, _SEQUENCE_LENGTH = 10, 50
_FORMATS = "csv", "parquet", "npz"


def write_files(stem: Path, row_count: int) -> None:
  """Writes the same sequences in each format, with `stem` as the path before `.csv`."""
  rng, count = np.random.default_rng(0), row_count // _SEQUENCE_LENGTH
  inputs = rng.normal(size=(count, _SEQUENCE_LENGTH, _INPUT_COUNT)).round(4)
  targets = np.where(inputs[:, :, 0].sum(1) > 0, "up", "down")
  np.savez(stem.with_suffix(".npz"), inputs=inputs, targets=targets)
  table = pa.table(
    {"id": np.arange(count).repeat(_SEQUENCE_LENGTH)}
    | {f"input_{i}": inputs[..., i].ravel() for i in range(_INPUT_COUNT)}
    | {"label": targets.repeat(_SEQUENCE_LENGTH)}
  )
  pyarrow.csv.write_csv(table, stem.with_suffix(".csv"))
  pyarrow.parquet.write_table(table, stem.with_suffix(".parquet"))


def _make_config(file: Path) -> ConfigDict:
  config = sequences_config()
  config.data.update(path=str(file), sequence_column="id", target_column="label")
  return config


def _load_file(file: Path) -> None:
  Sequences(_make_config(file))


def _train_model(file: Path, workdir: Path) -> None:
  jax.config.update("jax_disable_most_optimizations", True)
  config = _make_config(file)
  config.num_steps, config.optimizer.name = 1, "adamw"  # Predicting costs the same.
  run(Sequences(config), config, workdir)


def _measure_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
  """Returns the CPU seconds of a call, and the MiB that it adds to the peak memory."""
  start_mib, start = psutil.Process().memory_info().rss / 2**20, time.process_time()
  function(*arguments)
  return time.process_time() - start, get_peak_mib() - start_mib


def _measure_in_subprocess(*call: Any) -> tuple[float, float]:
  context = multiprocessing.get_context("forkserver")
  with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
    return pool.submit(_measure_call, *call).result()


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
  parser.add_argument("--skip_predict", action="store_true")
  arguments = parser.parse_args()
  rows = [["Operation", "Rows", "File, MiB", "CPU seconds", "Added peak, MiB"]]
  rows[0].append("Peak / data")

  def add_row(label: str, row_count: int, file: Path, *call: Any) -> None:
    seconds, peak_mib = _measure_in_subprocess(*call)
    data_mib = row_count * (_INPUT_COUNT + 2) * 8 / 2**20  # At 8 bytes for each value.
    rows.append([label, f"{row_count:,}", f"{file.stat().st_size / 2**20:.1f}"])
    rows[-1] += [f"{seconds:.2f}", f"{peak_mib:.0f}", f"{peak_mib / data_mib:.1f}"]

  with tempfile.TemporaryDirectory() as name:
    workdir, output = Path(name, "run"), Path(name, "predictions.csv")
    stems = {row_count: Path(name, str(row_count)) for row_count in arguments.rows}
    for row_count, stem in stems.items():
      _measure_in_subprocess(write_files, stem, row_count)
      for suffix in _FORMATS:
        file = stem.with_suffix(f".{suffix}")
        add_row(f"Load `.{suffix}`", row_count, file, _load_file, file)
    if not arguments.skip_predict:
      files = {count: stem.with_suffix(".csv") for count, stem in stems.items()}
      _measure_in_subprocess(_train_model, files[min(files)], workdir)
      for row_count, file in files.items():
        command = ["predict", str(workdir), str(file), f"--output={output}"]
        add_row("`rmc predict`, `.csv`", row_count, file, run_command, command)
  print(format_markdown_table(rows))


if __name__ == "__main__":
  main()

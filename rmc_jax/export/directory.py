"""Writes the directory of an export."""

import importlib
import importlib.util
import json
import os
import uuid
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
from etils import epath

from rmc_jax.errors import UsageError
from rmc_jax.export.programs import make_programs, name_leaves
from rmc_jax.files import stage_directory, strip_paths
from rmc_jax.runs.weights import WEIGHTS, write_checksums, write_weights
from rmc_jax.train.protocols import OutputLabeler, StepPredictor, find_protocol
from rmc_jax.trained import TrainedModel
from rmc_jax.typing import PyTree
from rmc_jax.validation import check_choice

FORMATS = ("jax", "onnx")


def _import_format(name: str) -> ModuleType:
  """Returns a module with `SUFFIX`, `REQUIREMENTS` and `serialize_program`."""
  check_choice("format", name, FORMATS)
  if name == "onnx" and importlib.util.find_spec("jax2onnx") is None:
    raise UsageError("the ONNX format needs an extra: pip install 'rmc_jax[onnx]'")
  return importlib.import_module(f"rmc_jax.export.{name}_format")


def _write_first_state(directory: Path, state: PyTree) -> None:
  if jax.tree_util.all_leaves([state]):
    np.save(directory / "first_state.npy", state)
  else:
    np.savez(directory / "first_state.npz", **name_leaves({"state": state}))


def export(
  model: TrainedModel,
  output_directory: str | os.PathLike[str],
  length: int | None = None,
  *,
  format: str = "jax",
) -> None:
  """Writes `model` to a directory atomically. docs/models.md lists its files.

  Args:
    model: from `rmc_jax.load`.
    output_directory: must be absent or empty.
    length: fixes the sequence length of the `predict` program. By default it takes any
      length if the task `has_variable_length`, and otherwise that of training.
    format: that of the programs, "jax" or "onnx".

  Example:
    export(rmc_jax.load("runs/try"), "exported", format="onnx")
  """
  serializer = _import_format(format)
  output_directory = Path(output_directory).expanduser()
  task, params = model.task, jax.device_get(model.params)
  programs = make_programs(task, params, length)
  if output_directory.exists() and (
    not output_directory.is_dir() or any(output_directory.iterdir())
  ):
    raise UsageError(f"{output_directory} already exists; export to a new directory")
  metadata = {"task": task.name, "step": str(model.step), **task.files()}
  if (labeler := find_protocol(task, OutputLabeler)) and (
    labels := labeler.get_output_labels()
  ):
    metadata["labels"] = json.dumps(list(labels), ensure_ascii=False)
  files = {name: text.encode() for name, text in task.files().items()}
  files["config.json"] = json.dumps(strip_paths(model.record), indent=2).encode()
  files["requirements.txt"] = serializer.REQUIREMENTS.encode()
  for program in programs:
    content = serializer.serialize_program(program, metadata)
    files[program.name + serializer.SUFFIX] = content
  with stage_directory(
    output_directory, f".export-{uuid.uuid4().hex}"
  ) as staging_directory:
    for name, content in files.items():
      (staging_directory / name).write_bytes(content)
    if stepper := find_protocol(task, StepPredictor):
      _write_first_state(staging_directory, stepper.first_state(1))
    write_weights(staging_directory / WEIGHTS, params, model.step)
    write_checksums(epath.Path(staging_directory))

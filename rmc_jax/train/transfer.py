"""Fine-tuning: initializes a new run's parameters from the run in `init_from`."""

import collections
import logging
from collections.abc import Mapping

import jax
import numpy as np
from jax.sharding import Sharding

from rmc_jax.config.pretrained import resolve_pretrained
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.object_storage import disable_listing_cache
from rmc_jax.runs.weights import (
  WEIGHTS,
  flatten_params,
  is_export,
  read_arrays,
  verify_checksums,
)
from rmc_jax.train import processes
from rmc_jax.train.checkpoints import load_params, read_param_shapes
from rmc_jax.train.protocols import AxisLabels, Labeler, find_protocol
from rmc_jax.train.task import Task
from rmc_jax.typing import PyTree

logger = logging.getLogger(__name__)
# The only parameters of an RMC that depend on `mem_slots`. They have a row per slot.
_SLOT_PARAMS = ("/slots/embedding", "/initial/memory")


def _read_source(
  source: RunDir, task: Task, sharding: Sharding
) -> tuple[int, dict[str, np.ndarray]]:
  """Returns the source's best step and its parameters, without building its task."""
  source.read_record()  # Rejects other directories, and newer formats.
  if is_export(source):
    verify_checksums(source.path)
    return read_arrays(source.path / WEIGHTS)
  step, params = load_params(source, task, read_param_shapes(source, sharding))
  return step, flatten_params(jax.tree.map(np.asarray, params))


def _get_labels(
  source: RunDir, task: Task
) -> tuple[Mapping[str, AxisLabels], Mapping[str, AxisLabels]]:
  """Returns the axis labels of the source and of `task`, by parameter name."""
  if labeler := find_protocol(task, Labeler):
    labels = labeler.get_axis_labels(None)
    try:
      return labeler.get_axis_labels(source.path), labels
    except FileNotFoundError:  # The source is another kind of task.
      return {}, labels
  for name, text in task.files().items():
    file = source.path / name
    if file.exists() and file.read_bytes() != text.encode():
      logger.warning(
        "%s differs from this run's, but the task %s has no get_axis_labels, so "
        "parameters of equal shape are copied by index, not by word or class.",
        file,
        task.name,
      )
  return {}, {}


def _copy_by_label(
  source: np.ndarray, target: np.ndarray, old: AxisLabels | None, new: AxisLabels
) -> int:
  """Copies the slices whose label both arrays have, and returns their number."""
  if old is None or source.ndim != target.ndim:
    return 0
  source, target = (np.moveaxis(array, new.axis, 0) for array in (source, target))
  if source.shape != (len(old.labels), *target.shape[1:]):
    return 0
  old_indices = {label: index for index, label in enumerate(old.labels)}
  indices = [index for index, label in enumerate(new.labels) if label in old_indices]
  target[indices] = source[[old_indices[new.labels[index]] for index in indices]]
  return len(indices)


def _copy_params(
  sources: Mapping[str, np.ndarray],
  targets: Mapping[str, np.ndarray],
  source_labels: Mapping[str, AxisLabels],
  target_labels: Mapping[str, AxisLabels],
) -> dict[str, list[str]]:
  """Overwrites `targets` in place, and returns the parameters' names by outcome."""
  outcomes = collections.defaultdict(list)
  for name, target in targets.items():
    source, count, total = sources.get(name), 0, 1
    if source is not None and (labels := target_labels.get(name)):
      count = _copy_by_label(source, target, source_labels.get(name), labels)
      total = len(labels.labels)
    elif source is not None and source.shape == target.shape:
      target[...], count = source, 1
    elif (
      source is not None
      and f"/{name}".endswith(_SLOT_PARAMS)
      and source.shape[1:] == target.shape[1:]
    ):
      count, total = min(len(source), len(target)), len(target)
      target[:count] = source[:count]
    if not count:
      outcomes["newly initialized"].append(name)
    elif count < total:
      outcomes["partly copied"].append(f"{name} ({count:,} of {total:,})")
    else:
      outcomes["copied"].append(name)
  if unused := sorted(sources.keys() - targets.keys()):
    outcomes["only in the source"] = unused
  return outcomes


def transfer_params(
  init_from: str, task: Task, params: PyTree, replicated: Sharding
) -> PyTree:
  """Returns `params` with the values that the run or export `init_from` can supply.

  All processes must call it. docs/training.md gives the matching rules.

  Args:
    init_from: a run directory, whose best checkpoint is read, an export, or
      "pretrained:NAME".
    task: the task of the new run.
    params: its initial parameters, whose shardings and dtypes are kept.
    replicated: the sharding with which to read a checkpoint.
  """
  source = RunDir(resolve_pretrained(init_from))
  with disable_listing_cache(init_from):
    try:
      step, sources = _read_source(source, task, replicated)
      labels = _get_labels(source, task)
    except UsageError as error:
      raise UsageError(f"init_from: {error}") from None
  arrays = jax.tree.map(np.array, processes.gather(params))
  outcomes = _copy_params(sources, flatten_params(arrays), *labels)
  if not outcomes.keys() & {"copied", "partly copied"}:
    raise UsageError(
      f"init_from: no parameter of {source.path} matches one of this model in name and "
      "shape; use the model.* values of its config.json"
    )
  logger.info("Initializing from step %d of %s.", step, source.path)
  for outcome, names in outcomes.items():
    logger.info("  %s: %s", outcome, ", ".join(names))
  return jax.tree.map(
    lambda array, leaf: jax.make_array_from_callback(
      array.shape, leaf.sharding, array.__getitem__
    ),
    arrays,
    params,
  )

"""Counts a run's parameters from its files, without building its task."""

import math

import jax
import safetensors
from orbax.checkpoint import v1 as ocp

from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.weights import WEIGHTS


def count_parameters(rundir: RunDir) -> int | None:
  """Reads only array shapes. Returns None if the run has no readable parameters."""
  try:
    if steps := rundir.list_checkpoint_steps():
      checkpoint = rundir.checkpoints / str(steps[-1])
      params = ocp.checkpointables_metadata(checkpoint).metadata["params"]
      return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
    with safetensors.safe_open(str(rundir.path / WEIGHTS), "numpy") as weights:
      shapes = (weights.get_slice(name).get_shape() for name in weights.offset_keys())
      return sum(map(math.prod, shapes))
  except Exception:  # Orbax raises many types for a corrupt or just deleted checkpoint.
    return None

"""An export's safetensors file of parameters, and its checksums."""

import hashlib

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from rmc_jax.core.params import find_shape_mismatches
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.typing import PyTree

WEIGHTS = "weights.safetensors"
CHECKSUMS = "SHA256SUMS"


def flatten_params(params: PyTree) -> dict[str, PyTree]:
  """Returns the leaves of `params` by their paths, joined by "/"."""
  return {
    jax.tree_util.keystr(path, simple=True, separator="/"): leaf
    for path, leaf in jax.tree.leaves_with_path(params)
  }


def _compute_checksum(arrays: dict[str, np.ndarray], step: int) -> str:
  digest = hashlib.sha256(str(step).encode())
  for name, array in sorted(arrays.items()):
    digest.update(f"{name} {array.dtype} {array.shape}".encode())
    digest.update(array.tobytes())
  return digest.hexdigest()


def write_weights(file: epath.PathLike, params: PyTree, step: int) -> None:
  # safetensors ignores strides, so each array must be C-contiguous.
  arrays = {name: np.array(a, order="C") for name, a in flatten_params(params).items()}
  metadata = {"step": str(step), "sha256": _compute_checksum(arrays, step)}
  epath.Path(file).write_bytes(safetensors.numpy.save(arrays, metadata))


def is_export(rundir: RunDir) -> bool:
  """Returns whether the parameters are in a weights file, not in checkpoints."""
  return (rundir.path / WEIGHTS).exists() and not rundir.list_checkpoint_steps()


def read_arrays(file: epath.Path) -> tuple[int, dict[str, np.ndarray]]:
  """Returns the step and the arrays by name, after verifying their checksum."""
  try:
    with safetensors.safe_open(str(file), "numpy") as weights_file:
      names, metadata = weights_file.keys(), weights_file.metadata() or {}
      stored_step = int(metadata.get("step", 0))
      arrays = {name: weights_file.get_tensor(name) for name in names}
  except (safetensors.SafetensorError, ValueError) as error:
    raise UsageError(f"{file} is truncated or corrupt: {error}") from None
  if "sha256" in metadata and metadata["sha256"] != _compute_checksum(
    arrays, stored_step
  ):
    raise UsageError(f"{file} is corrupt: its arrays do not match their checksum")
  return stored_step, arrays


def read_weights(
  file: epath.Path, shapes: PyTree, step: int | None = None
) -> tuple[int, PyTree]:
  """Returns the step and the parameters, with the shardings of `shapes`."""
  stored_step, arrays = read_arrays(file)
  if step not in (None, stored_step):
    raise UsageError(f"step={step} was not exported; {file} is of step {stored_step}")
  if mismatches := find_shape_mismatches(arrays, shapes):
    name, actual, expected = mismatches[0]
    raise UsageError(f"{name} in {file} has shape {actual}, expected {expected}")
  leaves = [
    jax.device_put(arrays[name], leaf.sharding)
    for name, leaf in flatten_params(shapes).items()
  ]
  return stored_step, jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _hash_file(file: epath.Path) -> str:
  with file.open("rb") as stream:
    return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[arg-type]


def write_checksums(directory: epath.Path) -> None:
  """Lists the digest of every file in `directory`, in the format of `sha256sum`."""
  lines = [f"{_hash_file(file)}  {file.name}\n" for file in sorted(directory.iterdir())]
  (directory / CHECKSUMS).write_bytes("".join(lines).encode())


def verify_checksums(directory: epath.Path) -> None:
  """Raises a UsageError if a listed file has changed. Absent files are skipped."""
  if not (directory / CHECKSUMS).exists():
    return
  lines = (directory / CHECKSUMS).read_bytes().decode(errors="replace").splitlines()
  expected = {name: digest for digest, _, name in (x.partition("  ") for x in lines)}
  for file in directory.iterdir():
    if file.name in expected and _hash_file(file) != expected[file.name]:
      raise UsageError(
        f"{file} is corrupt: it does not match its checksum in {CHECKSUMS}"
      )

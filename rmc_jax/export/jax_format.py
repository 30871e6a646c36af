"""Serializes a program with `jax.export`."""

import contextlib
from collections.abc import Iterator, Mapping

import jax

from rmc_jax.export.programs import Program

SUFFIX = ".jaxexport"
REQUIREMENTS = f"jax=={jax.__version__}\nflatbuffers\n"


@contextlib.contextmanager
def _omit_source_locations() -> Iterator[None]:
  """Keeps Python tracebacks, with their absolute paths, out of lowered programs."""
  name = "jax_traceback_in_locations_limit"  # JAX has no public context manager for it.
  previous = jax.config.values[name]
  jax.config.update(name, 0)
  try:
    yield
  finally:
    jax.config.update(name, previous)


def serialize_program(program: Program, metadata: Mapping[str, str]) -> bytes:
  """Lowers `program` for every platform. The format cannot hold `metadata`."""
  del metadata
  export = jax.export.export(
    jax.jit(program.function), platforms=("cpu", "cuda", "tpu")
  )
  with _omit_source_locations():
    return bytes(export(*program.arguments.values()).serialize())

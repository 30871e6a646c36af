"""Serializes a program as an ONNX model, after checking it under ONNX Runtime."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx_ir
import onnxruntime

from rmc_jax.errors import UsageError
from rmc_jax.export.onnx_conversion import convert_jaxpr
from rmc_jax.export.programs import Program, name_leaves
from rmc_jax.export.simplification import simplify_jaxpr

SUFFIX = ".onnx"
REQUIREMENTS = "onnxruntime\n"
_CHECK_SIZES = {"batch": 3, "time": 5}
# Relative to the largest magnitude of an output, or to 1 if that is smaller.
_TOLERANCE, _BFLOAT16_TOLERANCE = 1e-3, 0.1


@contextlib.contextmanager
def suppress_converter_logs() -> Iterator[None]:
  """Hides warnings about plugins that no program uses, and missing annotations."""
  handler = logging.NullHandler()  # Otherwise jax2onnx configures the root logger.
  previous_level = logging.root.manager.disable
  logging.root.addHandler(handler)
  logging.disable(logging.WARNING)
  try:
    yield
  finally:
    logging.disable(previous_level)
    logging.root.removeHandler(handler)


def _check_model(
  content: bytes,
  function: Callable[..., dict[str, Any]],
  input_types: Mapping[str, Any],
  tolerance: float,
) -> None:
  """Raises unless the model in `content` computes `function` on random inputs."""
  rng, inputs = np.random.default_rng(0), {}
  for name, leaf in input_types.items():
    shape = [_CHECK_SIZES.get(str(size), size) for size in leaf.shape]
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
    # The integer 1 is valid as a token and as a length.
    inputs[name] = (rng.random(shape) if is_float else np.ones(shape)).astype(
      leaf.dtype
    )
  options = onnxruntime.SessionOptions()
  options.intra_op_num_threads, options.log_severity_level = 1, 4
  session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
  with jax.default_matmul_precision("highest"):
    expected = jax.jit(function)(*inputs.values())
  for name, actual in zip(expected, session.run(list(expected), inputs), strict=True):
    values = np.asarray(expected[name], float)
    scale = np.abs(values).max(initial=1, where=np.isfinite(values))
    if actual.shape != values.shape or not np.allclose(
      actual, values, rtol=0, atol=tolerance * scale, equal_nan=True
    ):
      raise ValueError(f"under ONNX Runtime, the output {name!r} differs from JAX's")


def serialize_program(program: Program, metadata: Mapping[str, str]) -> bytes:
  """Returns a model with an input or an output for each array, and with `metadata`."""
  input_types, names = name_leaves(program.arguments), program.result_names
  structure = jax.tree.structure(tuple(program.arguments.values()))

  def call_program(*leaves: Any) -> dict[str, Any]:
    results = program.function(*jax.tree.unflatten(structure, leaves))
    results = results if len(names) > 1 else [results]
    return name_leaves(dict(zip(names, results, strict=True)))

  jaxpr, outputs = jax.make_jaxpr(call_program, return_shape=True)(
    *input_types.values()
  )
  tolerance = _BFLOAT16_TOLERANCE if "bf16[" in str(jaxpr) else _TOLERANCE
  try:
    with suppress_converter_logs():
      model = convert_jaxpr(
        simplify_jaxpr(jaxpr),
        model_name=program.name,
        input_names=list(input_types),
        output_names=list(outputs),
      )
      model.metadata_props.update(metadata)
      content = onnx_ir.to_proto(model).SerializeToString()
    _check_model(content, call_program, input_types, tolerance)
  except Exception as error:  # The converter and the runtime share no narrower class.
    cause = str(error).strip().partition("\n")[0]
    raise UsageError(
      f"{program.name} cannot be converted to ONNX: {cause}. Use --format=jax"
    ) from error
  return content

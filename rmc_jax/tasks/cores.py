"""Builds a task's recurrent cell from its config, and traces its intermediates."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from rmc_jax.cells import Cell, RMCCell
from rmc_jax.cells.registry import CELLS
from rmc_jax.core import Trace
from rmc_jax.train.task import Traced
from rmc_jax.validation import check_choice


def core_config() -> ConfigDict:
  """Returns `model`: `core` names the cell, and `NAME` holds each cell's fields."""
  model = ConfigDict({name: cell.get_config_defaults() for name, cell in CELLS.items()})
  model.core = "rmc"
  model.compute_dtype = "float32"  # Or "bfloat16".
  return model


def get_compute_dtype(model: ConfigDict) -> Any:
  """Returns `model.compute_dtype` as the cells' `compute_dtype` attribute."""
  check_choice("model.compute_dtype", model.compute_dtype, ("float32", "bfloat16"))
  return None if model.compute_dtype == "float32" else model.compute_dtype


def make_core(model: ConfigDict, input_rank: int = 1) -> Cell:
  """Returns the cell that `model` names. Its dropout acts only when given a key."""
  check_choice("model.core", model.core, CELLS)
  return CELLS[model.core].from_config_values(
    model[model.core].to_dict(),
    compute_dtype=get_compute_dtype(model),
    input_rank=input_rank,
  )


def trace_core(
  function: Callable[..., Any], *args: Any, lengths: jax.Array | None = None
) -> list[Traced]:
  """Calls `function`, and traces each `RMCCell.unroll` that it makes outside a scan.

  `lengths` is for a model that unrolls its padding and ignores those outputs.
  """
  traces = []

  def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    if isinstance(context.module, RMCCell) and context.method_name == "unroll":
      trace = context.module.trace(*args, **kwargs)
      traces.append(Traced(trace, kwargs.get("lengths", lengths)))
    return method(*args, **kwargs)

  with nn.intercept_methods(intercept):
    function(*args)
  return traces


def trace_examples(function: Callable[..., Any], *args: Any) -> list[list[Trace]]:
  """Compiles `trace_core`, and returns each `unroll` call's traces by example."""
  passes = jax.device_get(jax.jit(functools.partial(trace_core, function))(*args))
  return [
    [jax.tree.map(operator.itemgetter(n), trace) for n in range(len(trace.memory))]
    for trace, _ in passes
  ]

"""Rewrites a jaxpr in basic primitives, for the ONNX converter."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from rmc_jax.export.decompositions import find_decomposition

# Primitives that call a jaxpr once, with the parameter that holds it.
_CALLS = {
  "jit": "jaxpr",
  "remat2": "jaxpr",
  "closed_call": "call_jaxpr",
  "custom_jvp_call": "call_jaxpr",
  "custom_vjp_call": "call_jaxpr",
}
_IDENTITIES = {"optimization_barrier", "stop_gradient", "device_put", "copy"}

# A scan whose `body` is simplified, and that has at least one scanned operand.
scan_p = core.Primitive("rmc_jax_scan")
scan_p.multiple_results = True
scan_p.def_abstract_eval(lambda *_, result_types, **__: result_types)


def _remove_dead_code(jaxpr: Any) -> Any:
  return dce_jaxpr(jaxpr, used_outputs=True, instantiate=True)[0]


def _bind_scan(equation: Any, operands: list[Any]) -> Sequence[Any]:
  params = equation.params
  body = params["jaxpr"]
  constant_count, carry_count, _ = map(len, params["ft_in"].unpack())
  start = constant_count + carry_count
  if params["length"] == 1:  # So that a step's graph has no loop.
    xs = (jnp.squeeze(x, 0) for x in operands[start:])
    results = _replay_jaxpr(body, *operands[:start], *xs)
    return [
      *results[:carry_count],
      *(jnp.expand_dims(y, 0) for y in results[carry_count:]),
    ]
  body_types, operand_count = list(body.in_avals), len(operands)
  if start == operand_count:  # ONNX takes the length from a scanned operand.
    operands = [*operands, jnp.zeros(params["length"], jnp.float32)]
    body_types.append(jax.ShapeDtypeStruct((), jnp.float32))
  trace_body = jax.make_jaxpr(lambda *args: _replay_jaxpr(body, *args[:operand_count]))
  return scan_p.bind(
    *operands,
    body=_remove_dead_code(trace_body(*body_types)),
    constant_count=constant_count,
    carry_count=carry_count,
    reverse=params["reverse"],
    result_types=tuple(variable.aval for variable in equation.outvars),
  )


def _bind_equation(equation: Any, operands: list[Any]) -> Sequence[Any]:
  primitive, params = equation.primitive, equation.params
  if primitive.name in _CALLS:
    return _replay_jaxpr(params[_CALLS[primitive.name]], *operands)
  if primitive.name in _IDENTITIES:
    return operands
  if decomposition := find_decomposition(equation):
    decompose = functools.partial(decomposition, **params)
    return _replay_jaxpr(jax.make_jaxpr(decompose)(*operands), *operands)
  if primitive.name == "scan":
    return _bind_scan(equation, operands)
  if primitive.name == "cond":
    branches = [functools.partial(_replay_jaxpr, b) for b in params["branches"]]
    return jax.lax.switch(operands[0], branches, *operands[1:])
  if params.get("new_dtype") == jnp.bfloat16:  # ONNX Runtime has no such CPU kernels.
    params = params | {"new_dtype": jnp.dtype("float32")}
  results = primitive.bind(*operands, **primitive.get_bind_params(params))
  return results if primitive.multiple_results else [results]


def _replay_jaxpr(jaxpr: Any, *arguments: Any) -> list[Any]:
  values = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
  values.update(zip(jaxpr.invars, arguments, strict=True))

  def get_value(atom: Any) -> Any:
    return atom.val if isinstance(atom, core.Literal) else values[atom]

  for equation in jaxpr.eqns:
    results = _bind_equation(equation, list(map(get_value, equation.invars)))
    values.update(zip(equation.outvars, results, strict=True))
  return list(map(get_value, jaxpr.outvars))


def simplify_jaxpr(jaxpr: Any) -> Any:
  """Returns `jaxpr` without calls, dead code or bfloat16, and with `scan_p`."""
  jaxpr = _remove_dead_code(jaxpr)  # Unlike `scan_p`, a scan drops its unused results.
  replay = functools.partial(_replay_jaxpr, jaxpr)
  return _remove_dead_code(jax.make_jaxpr(replay)(*jaxpr.in_avals))

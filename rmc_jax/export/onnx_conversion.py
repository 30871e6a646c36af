"""Converts a simplified jaxpr to an ONNX model with jax2onnx.

jax2onnx replaces functions of JAX and Flax while it traces, with versions that reject
some valid shapes and that would stay in JAX's caches. A jaxpr calls none of them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import jax2onnx
import onnx_ir
from jax.extend.core import jaxpr_as_fun
from jax2onnx.plugins.plugin_system import PrimitiveLeafPlugin, register_primitive

from rmc_jax.export.simplification import scan_p

_OPSET = 21


def convert_jaxpr(jaxpr: Any, **options: Any) -> onnx_ir.Model:
  """Converts a result of `simplify_jaxpr`. `options` go to `jax2onnx.to_onnx`."""
  types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
  cumsum = jnp.cumsum
  try:
    model = jax2onnx.to_onnx(
      jaxpr_as_fun(jaxpr), types, opset=_OPSET, return_mode="ir", **options
    )
  finally:
    jnp.cumsum = cumsum  # jax2onnx restores all other functions.
  for graph in model.graphs():  # ONNX Runtime warns about each unused initializer.
    for name, value in list(graph.initializers.items()):
      if not value.uses() and not value.is_graph_output():
        del graph.initializers[name]
  # jax2onnx annotates some values with wrong shapes. A runtime can infer them.
  for value in model.graph.initializers.values():
    value.shape = value.const_value.shape
  for node in model.graph:
    for value in node.outputs:
      if not value.is_graph_output():
        value.shape = value.type = None
  return model


@register_primitive(jaxpr_primitive=scan_p.name)
class _ScanPlugin(PrimitiveLeafPlugin):
  """Lowers `scan_p` to Scan. jax2onnx 0.13 cannot read the scan of JAX 0.12."""

  def lower(self, ctx: Any, eqn: Any) -> None:
    params = eqn.params
    constant_count, carry_count = params["constant_count"], params["carry_count"]
    operands = list(map(ctx.get_value_for_var, eqn.invars))
    body = convert_jaxpr(params["body"]).graph
    # A result must be distinct from the inputs and from the other results.
    for index, value in enumerate(body.outputs):
      body.append(node := onnx_ir.node("Identity", [value]))
      (body.outputs[index],) = node.outputs
      node.outputs[0].type = value.type
      value.shape = None
    # A subgraph shares the namespace of its parent, whose values it can read.
    prefix = ctx.fresh_name("scan")
    results = [value for node in body.all_nodes() for value in node.outputs]
    for value in [*body.inputs, *body.initializers.values(), *results]:
      value.name = f"{prefix}/{value.name}"
    for operand in operands[:constant_count]:
      body.inputs.pop(0).replace_all_uses_with(operand)
    input_count = len(operands) - constant_count - carry_count
    output_count, direction = len(eqn.outvars) - carry_count, [int(params["reverse"])]
    attributes = {"body": body, "num_scan_inputs": input_count}
    attributes["scan_input_directions"] = direction * input_count
    if output_count:
      attributes["scan_output_directions"] = direction * output_count
    results = [ctx.get_value_for_var(variable) for variable in eqn.outvars]
    ctx.add_node(
      onnx_ir.node("Scan", operands[constant_count:], attributes, outputs=results)
    )

"""The input encoding: the terms of a step that do not depend on the memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rmc_jax.core import layers
from rmc_jax.core.config import RMCConfig
from rmc_jax.core.params import Params


class Inputs(NamedTuple):
  """One step's input, as the recurrence reads it.

  Attributes:
    rows: the projected rows, [B, R, F]. Unless `updates_input_rows`, they are already
      mapped to their queries, keys and values, [B, R, H * (2K + V)].
    gates: the input's term of the gate logits, [B, gates * G], or None without gates.
  """

  rows: jax.Array
  gates: jax.Array | None


def updates_input_rows(config: RMCConfig) -> bool:
  """Returns whether a block passes the input rows through attention and the MLP."""
  return config.num_blocks > 1 or config.output_source == "input"


def fold_projection(params: Params, input_count: int) -> Params:
  """Adds layers that map the input to qkv and gates in one matmul, if cheaper.

  The input projection is linear, so it can be folded into the layers that follow it.
  That saves FLOPs when `input_count` is large and an input is narrower than a slot.
  """
  projection = params["input"]
  input_size, width = projection["kernel"].shape
  if (input_size + 1) * (width + input_count) >= input_count * width:
    return params
  affine, folded = jnp.vstack([projection["kernel"], projection["bias"]]), {}
  for name in sorted(params.keys() & {"qkv_0", "gates_from_input"}):
    output_size = len(params[name]["bias"])
    kernel = jnp.einsum(
      "df,rfo->rdo", affine, params[name]["kernel"].reshape(-1, width, output_size)
    )
    folded[f"folded_{name}"] = {
      **params[name],
      "kernel": kernel.reshape(-1, output_size),
    }
  return {**params, **folded}


def average_rows(rows: jax.Array, input_mask: jax.Array | None) -> jax.Array:
  """Returns the mean [..., 1, D] of the unmasked `rows` [..., R, D], or zeros."""
  if input_mask is None:
    return rows.mean(-2, keepdims=True)
  weights = input_mask[..., None].astype(rows.dtype)
  total = (rows * weights).sum(-2, keepdims=True)
  return total / jnp.maximum(weights.sum(-2, keepdims=True), 1)


def encode_inputs(
  params: Params,
  config: RMCConfig,
  dense: layers.Dense,
  x: jax.Array,
  input_mask: jax.Array | None,
) -> Inputs:
  """Encodes `x` [..., R, D], whose rows are zero where `input_mask` is false."""
  row_mask = jnp.ones(x.shape[:-1], bool) if input_mask is None else input_mask
  row_mask = row_mask[..., None].astype(x.dtype)
  rows = dense("input", x) if updates_input_rows(config) else None
  if "folded_qkv_0" in params:  # Its kernel's last row is the projection's bias.
    prefix, x = "folded_", jnp.concatenate([x, row_mask], -1)
  else:
    prefix, x = "", (dense("input", x) if rows is None else rows) * row_mask
  if rows is None:
    rows = layers.layer_norm(params["qkv_norm_0"], dense(prefix + "qkv_0", x))
  gates = None
  if config.num_gates:
    if config.pool_gate_inputs:
      x = average_rows(x, input_mask)
    gates = dense(prefix + "gates_from_input", jax.lax.collapse(x, -2))
  return Inputs(rows, gates)

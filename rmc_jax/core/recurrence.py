"""One update of the memory, which `step`, `unroll` and `trace` all run.

The comments use the symbols of docs/core.md.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.core import attention, layers
from rmc_jax.core.config import RMCConfig
from rmc_jax.core.inputs import Inputs, average_rows, updates_input_rows
from rmc_jax.core.params import Params

_ADDRESS_GAIN = 2.0


class Gates(NamedTuple):
  """Gate values in (0, 1), each [B, N, G], or None where the config has none."""

  input: jax.Array | None = None
  forget: jax.Array | None = None
  output: jax.Array | None = None


class Update(NamedTuple):
  """The results of one step. The last two are None unless the output is the input's.

  Attributes:
    memory: the next memory, [B, N, F].
    gates: the gates' values.
    attention: the slots' attention weights, [B, blocks, H, N, N + R].
    read: the mean input row after attention, [B, 1, F].
    read_attention: the input rows' attention weights, [B, hops, H, R, N + R].
  """

  memory: jax.Array
  gates: Gates
  attention: jax.Array
  read: jax.Array | None
  read_attention: jax.Array | None


@dataclasses.dataclass(frozen=True)
class _Step:
  """The arguments of `update_memory` that all of its layers share."""

  params: Params
  config: RMCConfig
  dense: layers.Dense
  input_mask: jax.Array | None
  key: jax.Array | None

  def normalize(self, name: str, x: jax.Array) -> jax.Array:
    return layers.layer_norm(self.params[name], x)

  def apply_mlp(self, x: jax.Array) -> jax.Array:
    x = self.dense("mlp_0", x)
    for index in range(1, self.config.attention_mlp_layers):
      x = jax.nn.relu(x)
      x = jnp.square(x) if self.config.mlp_activation == "squared_relu" else x
      x = self.dense(f"mlp_{index}", x)
    return x

  def apply_block(
    self, block: int, rows: jax.Array, heads: attention.Heads, bias: jax.Array | None
  ) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Z = norm(Z + A), then Z = norm(Z + mlp(Z)). Also returns weights and logits."""

    def drop(index: int, x: jax.Array) -> jax.Array:
      key = layers.fold_in(self.key, 2 * block + index)
      return layers.dropout(key, self.config.dropout_rate, x)

    attended, weights, logits = attention.attend(self.config, heads, bias)
    # Layers get 2-D arrays, or XLA computes some gradients once for each shape.
    z = rows.reshape(-1, self.config.width)
    z = self.normalize(f"attention_norm_{block}", z + drop(0, attended))
    z = self.normalize(f"mlp_norm_{block}", z + drop(1, self.apply_mlp(z)))
    return z.reshape(rows.shape), weights, logits

  def read_again(
    self, block: int, rows: jax.Array, heads: attention.Heads, bias: jax.Array | None
  ) -> tuple[jax.Array, jax.Array]:
    """One more hop: the input `rows` query the last block's keys and values again."""
    config = self.config
    queries = self.dense(f"query_{block}", rows.reshape(-1, config.width))
    queries = self.normalize(f"query_norm_{block}", queries)
    queries = queries.reshape(*rows.shape[:2], config.num_heads, config.key_width)
    heads = heads._replace(queries=queries.swapaxes(1, 2))
    bias = None if bias is None else bias[:, config.mem_slots :]
    return self.apply_block(block, rows, heads, bias)[:2]

  def compute_address(self, logits: jax.Array) -> jax.Array:
    """a [B, N, F or 1]: the log-mean-exp of a slot's `logits` on unmasked inputs."""
    config, mask = self.config, self.input_mask
    logits = logits[:, :, : config.mem_slots, config.mem_slots :]
    if mask is not None:  # With every row masked, a is 0.
      logits = jnp.where(mask[:, None, None], logits, 0)
      mask = (mask | ~mask.any(-1, keepdims=True))[:, None, None]
    is_single_row = logits.shape[-1] == 1
    address = (
      logits[..., 0] if is_single_row else jax.nn.logmeanexp(logits, -1, where=mask)
    )
    if config.num_heads == 1:
      return address.swapaxes(1, 2)
    # A product, since XLA's CPU backend computes gates without SIMD if a repeat is
    # fused into them.
    repeat = np.eye(config.num_heads, dtype=logits.dtype).repeat(config.head_size, 1)
    flat = address.swapaxes(1, 2).reshape(-1, config.num_heads)
    flat = jnp.matmul(flat, repeat, precision="highest")
    return flat.reshape(-1, config.mem_slots, config.width)

  def compute_gates(
    self, source: jax.Array, input_logits: jax.Array, attention_logits: jax.Array
  ) -> Gates:
    """(i, f, o) = gates_from_memory(source) + gates_from_input(X), then sigmoids."""
    config = self.config
    logits = self.dense("gates_from_memory", source) + input_logits[:, None]
    i, f, *o = jnp.split(logits, config.num_gates, -1)
    if config.addressed_gates:
      address = _ADDRESS_GAIN * self.compute_address(attention_logits)
      i, f = i + address, f - address
    i, f, *o = map(jax.nn.sigmoid, (i + config.input_bias, f + config.forget_bias, *o))
    if config.addressed_gates:
      i, f = (jnp.broadcast_to(gate, source.shape) for gate in (i, f))
    return Gates(i, f, *o)


def update_memory(
  params: Params,
  config: RMCConfig,
  dense: layers.Dense,
  memory: jax.Array,
  inputs: Inputs,
  input_mask: jax.Array | None,
  key: jax.Array | None,
) -> Update:
  """Computes one step from the `memory` [B, N, F] and the encoded `inputs`."""
  step = _Step(params, config, dense, input_mask, key)
  slot_count, reads_input = config.mem_slots, config.output_source == "input"
  row_count = slot_count + inputs.rows.shape[1]

  # Z = [M + E; X]
  slots = memory
  if config.slot_embedding:
    slots += params["slots"]["embedding"][None]
  rows, encoded = slots, [inputs.rows]
  if updates_input_rows(config):
    rows, encoded = jnp.concatenate([slots, inputs.rows], 1), []

  slot_weights = []
  for block in range(config.num_blocks):
    is_last = block == config.num_blocks - 1
    qkv = dense(f"qkv_{block}", rows.reshape(-1, config.width))
    qkv = step.normalize(f"qkv_norm_{block}", qkv)
    groups = [qkv.reshape(*rows.shape[:2], config.qkv_width), *encoded]
    # The last block updates the input rows only if they are the output.
    query_count = slot_count if is_last and not reads_input else row_count
    heads = attention.split_heads(config, groups, query_count)
    bias = attention.make_attention_bias(config, row_count, input_mask, is_last)
    bias = None if bias is None else bias[:, :query_count]
    rows, weights, logits = step.apply_block(block, rows[:, :query_count], heads, bias)
    slot_weights.append(weights[:, :, :slot_count])
  candidate = rows[:, :slot_count]

  read = read_attention = None
  if reads_input:
    rows, read_weights = rows[:, slot_count:], [weights[:, :, slot_count:]]
    for hop in range(1, config.num_read_hops):
      rows, weights = step.read_again(block + hop, rows, heads, bias)
      read_weights.append(weights)
    read, read_attention = average_rows(rows, input_mask), jnp.stack(read_weights, 1)

  if inputs.gates is None:
    gates, memory = Gates(), candidate
  else:
    source = candidate if config.gate_source == "candidate" else jnp.tanh(slots)
    gates = step.compute_gates(source, inputs.gates, logits)
    memory = gates.input * jnp.tanh(candidate) + gates.forget * memory  # type: ignore[operator]
  return Update(memory, gates, jnp.stack(slot_weights, 1), read, read_attention)


def compute_output(update: Update, memory: jax.Array) -> jax.Array:
  """The step's output [B, N or 1, F], given the `memory` that is carried on."""
  output, output_gate = memory, update.gates.output
  if update.read is not None:
    output = update.read
    output_gate = None if output_gate is None else output_gate.mean(1, keepdims=True)
  return output if output_gate is None else output_gate * jnp.tanh(output)

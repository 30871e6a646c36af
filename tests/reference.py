"""The RMC in plain NumPy, one example and one row at a time, as the tests' oracle."""

import jax
import numpy as np

import rmc_jax as rmc


def sigmoid(x):
  return 1 / (1 + np.exp(-x))


def reference_step(params, config, memory, x, input_mask):
  """One step from memory [N, F], x [R, D] and input_mask [R].

  Returns the next memory, the output, and the last block's attention of the slots.
  """

  def dense(name, v):
    return v @ params[name]["kernel"] + params[name]["bias"]

  def norm(name, v):
    v = (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + 1e-5)
    return v * params[name]["scale"] + params[name]["bias"]

  def list_sources(row, is_last_block):
    sources = [
      other
      for other in range(row_count)
      if config.slot_attention
      or other == row
      or other >= slot_count
      or (row >= slot_count and is_last_block)
    ]
    if config.addressed_gates and len(sources) > 1:
      sources.remove(row)
    return sources

  def apply_block(block, z, row_indices, queries, keys, values):
    attended = np.zeros((len(z), config.num_heads, config.head_size))
    weights = np.zeros((config.num_heads, len(z), row_count))
    for head, index in np.ndindex(config.num_heads, len(z)):
      sources = list_sources(row_indices[index], block >= config.num_blocks - 1)
      scores = np.exp(keys[sources, head] @ queries[index, head] / key_size**0.5)
      if config.balanced_attention and row_indices[index] < slot_count:
        scores *= np.where(np.array(sources) < slot_count, 1, slot_count)
      weights[head, index, sources] = scores / scores.sum()
      attended[index, head] = weights[head, index] @ values[:, head]
    z = norm(f"attention_norm_{block}", z + attended.reshape(z.shape))
    hidden = dense("mlp_0", z)
    for layer in range(1, config.attention_mlp_layers):
      power = 2 if config.mlp_activation == "squared_relu" else 1
      hidden = dense(f"mlp_{layer}", np.maximum(hidden, 0) ** power)
    return norm(f"mlp_norm_{block}", z + hidden), weights

  slot_count, key_size = config.mem_slots, config.key_size or config.head_size
  projected = dense("input", x[input_mask])
  slots = memory + (params["slots"]["embedding"] if config.slot_embedding else 0)
  rows = np.vstack([slots, projected])
  row_count = len(rows)
  for block in range(config.num_blocks):
    qkv = norm(f"qkv_norm_{block}", dense(f"qkv_{block}", rows))
    q, k, v = np.split(
      qkv.reshape(row_count, config.num_heads, -1), [key_size, 2 * key_size], -1
    )
    rows, attention = apply_block(block, rows, range(row_count), q, k, v)
  next_memory, reads = rows[:slot_count], rows[slot_count:]
  for block in range(config.num_blocks, config.num_blocks + config.num_read_hops - 1):
    queries = norm(f"query_norm_{block}", dense(f"query_{block}", reads))
    queries = queries.reshape(len(reads), config.num_heads, key_size)
    reads, _ = apply_block(block, reads, range(slot_count, row_count), queries, k, v)

  if config.gate_style:
    if config.pool_gate_inputs:
      gate_inputs = projected.sum(0) / max(len(projected), 1)
    else:
      gate_inputs = np.zeros((len(x), config.width))
      gate_inputs[input_mask] = projected
    source = next_memory if config.gate_source == "candidate" else np.tanh(slots)
    logits = dense("gates_from_memory", source)
    logits = logits + dense("gates_from_input", gate_inputs.ravel())
    gates = np.split(logits, 2 + config.output_gate, -1)
    address = np.zeros((slot_count, config.num_heads, config.head_size))
    if config.addressed_gates and len(projected):
      for slot, head in np.ndindex(slot_count, config.num_heads):
        scores = np.exp(k[slot_count:, head] @ q[slot, head] / key_size**0.5)
        address[slot, head] = np.log(scores.mean())
    address = address.reshape(slot_count, -1)
    input_gate = sigmoid(gates[0] + config.input_bias + 2 * address)
    forget_gate = sigmoid(gates[1] + config.forget_bias - 2 * address)
    next_memory = input_gate * np.tanh(next_memory) + forget_gate * memory

  is_read = config.output_source == "input"
  output = reads.sum(0) / max(len(reads), 1) if is_read else next_memory
  if config.output_gate:
    output_gate = sigmoid(gates[2])
    output = (output_gate.mean(0) if is_read else output_gate) * np.tanh(output)
  return next_memory, output.ravel(), attention[:, :slot_count]


def random_params(config, input_shape, seed=0, dtype=np.float64):
  """Parameters with no zeros and ones, behind which a mistake could hide."""
  rng = np.random.default_rng(seed)
  shapes = jax.eval_shape(
    lambda: rmc.init_params(jax.random.key(0), config, input_shape)
  )
  return jax.tree.map(lambda a: (0.5 * rng.normal(size=a.shape)).astype(dtype), shapes)


def normal(*shape, seed=1, dtype=np.float64):
  return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_close(actual, expected, tolerance=1e-10):
  jax.tree.map(
    lambda a, b: np.testing.assert_allclose(
      a, b, rtol=0, atol=tolerance, equal_nan=False
    ),
    actual,
    expected,
  )

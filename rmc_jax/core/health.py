"""Metrics that detect slot collapse and saturated gates."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rmc_jax.core.sequence import Trace

_SATURATION_MARGIN = 0.05  # A gate this near to 0 or 1 passes little gradient.


def slot_health(trace: Trace, lengths: ArrayLike | None = None) -> dict[str, jax.Array]:
  """Computes metrics of slot collapse, attention and gates for each sequence.

  Args:
    trace: from `rmc_jax.trace`, of at least one step.
    lengths: [*batch], the number of valid steps in each sequence.

  Returns:
    Arrays [*batch], by name:
      slot_similarity: the mean dot product of two different slots of the final memory,
        over that of a slot with itself. It is 0 for orthogonal slots, 1 only for
        identical ones, and can be negative. Absent with one slot.
      attention_entropy: entropy over log(N + R): 0 if one-hot, and 1 if uniform.
      input_attention: the fraction of attention that goes to the input.
      gate_saturation: the fraction of input and forget gates within 0.05 of 0 or 1.
        Absent without gates.

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4)
    >>> params = rmc.init_params(jax.random.key(0), config, (5,))
    >>> trace = rmc.trace(params, config, jnp.zeros((2, 3, 8)), jnp.ones((2, 7, 5)))
    >>> rmc.slot_health(trace)["slot_similarity"].round(3).tolist()  # Equal slots.
    [1.0, 1.0]
  """
  *batch_shape, step_count, slot_count, _ = trace.memory.shape
  ends = jnp.full(batch_shape, step_count) if lengths is None else jnp.asarray(lengths)
  steps = jnp.broadcast_to(jnp.arange(step_count), (*batch_shape, step_count))
  active = steps < ends[..., None]

  def average_steps(values: jax.Array) -> jax.Array:
    step_means = values.reshape(*active.shape, -1).mean(-1)
    return (step_means * active).sum(-1) / jnp.maximum(active.sum(-1), 1)

  metrics = {}
  if slot_count > 1:
    last_index = jnp.clip(ends - 1, 0, step_count - 1)[..., None, None, None]
    memory = jnp.take_along_axis(trace.memory, last_index, -3)[..., 0, :, :]
    memory = memory.astype(trace.attention.dtype)
    variance = memory.var(-2, ddof=1).mean(-1)
    mean_square = jnp.square(memory).mean((-2, -1))
    metrics["slot_similarity"] = 1 - variance / jnp.where(
      mean_square > 0, mean_square, 1
    )
  entropy = jax.scipy.special.entr(trace.attention).sum(-1)
  metrics["attention_entropy"] = average_steps(entropy) / math.log(
    trace.attention.shape[-1]
  )
  metrics["input_attention"] = average_steps(trace.attention[..., slot_count:].sum(-1))
  if trace.input_gate is not None and trace.forget_gate is not None:
    gates = jnp.concatenate([trace.input_gate, trace.forget_gate], -1)
    metrics["gate_saturation"] = average_steps(
      jnp.minimum(gates, 1 - gates) < _SATURATION_MARGIN
    )
  return metrics

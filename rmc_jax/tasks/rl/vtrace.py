"""V-trace (Espeholt et al. 2018), with all its importance weights clipped at 1."""

import chex
import jax
import jax.numpy as jnp


def vtrace(
  values: jax.Array,
  rewards: jax.Array,
  discounts: jax.Array,
  ratios: jax.Array,
  trace_decay: float = 1.0,
) -> tuple[jax.Array, jax.Array]:
  """Returns the value targets and the policy-gradient advantages of one trajectory.

  Args:
    values: [T + 1], the last being that of the state after the trajectory.
    rewards: [T].
    discounts: [T], 0 at a step that ended its episode.
    ratios: [T], the importance ratios, target policy over behavior policy.
    trace_decay: lambda. On policy, the targets are lambda-returns, and the advantages
      are those of generalized advantage estimation.

  Returns:
    Two arrays [T], through which no gradient flows.
  """
  chex.assert_equal_shape([values[1:], rewards, discounts, ratios])
  values, weights = jax.lax.stop_gradient((values, jnp.minimum(ratios, 1)))
  td_errors = weights * (rewards + discounts * values[1:] - values[:-1])

  def accumulate_correction(
    next_correction: jax.Array, step: tuple
  ) -> tuple[jax.Array, jax.Array]:
    correction = step[0] + step[1] * next_correction
    return correction, correction

  _, corrections = jax.lax.scan(
    accumulate_correction,
    jnp.zeros_like(values[0]),
    (td_errors, trace_decay * discounts * weights),
    reverse=True,
  )
  # With equal clips and lambda = 1, v - V is the paper's advantage w (r + d v' - V).
  return values[:-1] + corrections, corrections

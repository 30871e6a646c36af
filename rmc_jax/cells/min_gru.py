"""The minGRU of Feng et al. 2024, "Were RNNs All We Needed?"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells.residual import ResidualCell
from rmc_jax.core.masks import SequenceMasks

AffineMap = tuple[jax.Array, jax.Array]  # (a, b) stands for h -> a * h + b.


def _compose_maps(first: AffineMap, second: AffineMap) -> AffineMap:
  return second[0] * first[0], second[0] * first[1] + second[1]


def scan_linear_recurrence(
  h: jax.Array, a: jax.Array, b: jax.Array, parallel: bool
) -> tuple[jax.Array, jax.Array]:
  """Returns the final and all h[t] = a[t] * h[t - 1] + b[t], for `a`, `b` [T, ...]."""
  if parallel:
    a, b = jax.lax.associative_scan(_compose_maps, (a, b))
    hs = a * h[None] + b
    return hs[-1], hs

  def apply_step(h: jax.Array, step: AffineMap) -> tuple[jax.Array, jax.Array]:
    h = step[0] * h + step[1]
    return h, h

  return jax.lax.scan(apply_step, h, (a, b))


class MinGRUCell(ResidualCell):
  """A GRU whose gate and candidate depend on the input alone, in residual blocks.

    z, n = dense(x)
    h' = (1 - sigmoid(z)) * h + sigmoid(z) * n

  Its attributes and blocks are those of `ResidualCell`. The carry is
  [*batch, num_layers, features].

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.MinGRUCell(features=4, num_layers=1))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 4)
  """

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros((self.num_layers, self.features), dtype)

  @nn.nowrap
  def get_mixer_sizes(self) -> tuple[int, int]:
    return 2 * self.features, self.features

  @nn.nowrap
  def mix_steps(
    self, state: jax.Array, xs: jax.Array, masks: SequenceMasks
  ) -> tuple[jax.Array, jax.Array]:
    gate_logits, candidates = jnp.split(xs, 2, -1)
    gates = jax.nn.sigmoid(gate_logits)
    a, b = masks.mask_finished(
      (masks.apply_resets(1 - gates, 0.0), gates * candidates), (1.0, 0.0)
    )
    # A parallel scan does more work, which only an accelerator's width makes up for.
    step_count = xs.shape[0]
    parallel = not jax.export.is_symbolic_dim(step_count) and step_count > 0
    parallel = parallel and jax.default_backend() != "cpu"
    return scan_linear_recurrence(state, a, b, parallel)

"""The environment interface, and batched stepping with automatic resets."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

MARGIN = 2  # Wall cells that pad a board, so that a 5x5 viewport stays in bounds.
_CHUNK_SIZE = 8


class Environment(Protocol):
  """One environment. Its parameters are static, and its state is a pytree of arrays."""

  @property
  def num_actions(self) -> int: ...

  def reset(self, key: jax.Array) -> Any:
    """Returns the initial state of an episode."""

  def step(
    self, key: jax.Array, state: Any, action: jax.Array
  ) -> tuple[Any, jax.Array, jax.Array]:
    """Returns the next state, the reward, and `done`: terminated or truncated."""

  def observe(self, state: Any) -> jax.Array:
    """Returns an image [rows, columns, channels], or numbers of any other shape.

    An image is in [0, 1], whatever its dtype. Any other array is flattened and
    converted to floats, with no scaling.
    """


@runtime_checkable
class Renderable(Protocol):
  """An optional addition to `Environment`, for animations."""

  def render(self, state: Any) -> jax.Array:
    """Returns an RGB image of the full board, [rows, columns, 3], in [0, 1]."""


@runtime_checkable
class MetricsProvider(Protocol):
  """An optional addition to `Environment`, for evaluation."""

  def figures(self, state: Any) -> dict[str, jax.Array]:
    """Returns the metrics, besides the return, of an episode that ended in `state`."""


@runtime_checkable
class TimeLimited(Protocol):
  """An optional addition to `Environment`. Without it, `done` means termination."""

  def is_truncated(self, state: Any, next_state: Any) -> jax.Array:
    """Returns whether only the time limit ended the episode on this transition.

    It is false if the transition also reached a terminal state. The value is ignored
    unless `step` returned `done`.
    """


def get_cell_indices(rows: int, columns: int) -> np.ndarray:
  """Returns each board cell's index in the flattened, padded board."""
  padded = np.arange((rows + 2 * MARGIN) * (columns + 2 * MARGIN))
  return padded.reshape(rows + 2 * MARGIN, -1)[MARGIN:-MARGIN, MARGIN:-MARGIN]


def get_viewport_offsets(columns: int) -> np.ndarray:
  """Returns the index offsets of the 5x5 cells around a cell."""
  offsets = np.arange(-MARGIN, MARGIN + 1)
  return offsets[:, None] * (columns + 2 * MARGIN) + offsets


def update_masked_rows(
  mask: jax.Array, compute_rows: Callable[[jax.Array], Any], arrays: Any
) -> Any:
  """Replaces the rows where `mask` is true, at a cost proportional to their count.

  Under `vmap`, a conditional would evaluate both branches for every row.

  Args:
    mask: [batch].
    compute_rows: maps a fixed-size chunk of row indices to their new rows.
    arrays: a pytree of arrays [batch, ...].
  """
  ranks = jnp.where(mask, mask.cumsum() - 1, -1)

  def update_chunk(loop_state: tuple[Any, Any]) -> tuple[Any, Any]:
    start, arrays = loop_state
    matches = ranks == start + jnp.arange(_CHUNK_SIZE)[:, None]
    indices = jnp.where(matches.any(1), matches.argmax(1), len(mask))
    rows = compute_rows(jnp.minimum(indices, len(mask) - 1))
    arrays = jax.tree.map(lambda a, b: a.at[indices].set(b, mode="drop"), arrays, rows)
    return start + _CHUNK_SIZE, arrays

  return jax.lax.while_loop(lambda x: x[0] < mask.sum(), update_chunk, (0, arrays))[1]


def step_and_reset(
  env: Environment, keys: jax.Array, states: Any, actions: jax.Array
) -> tuple[Any, jax.Array, jax.Array, Any]:
  """Returns the outputs of `step_batch`, and then the next states before any reset."""
  step_keys, reset_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
  next_states, rewards, dones = jax.vmap(env.step)(step_keys, states, actions)
  states = update_masked_rows(
    dones, lambda indices: jax.vmap(env.reset)(reset_keys[indices]), next_states
  )
  return states, rewards, dones, next_states


def step_batch(
  env: Environment, keys: jax.Array, states: Any, actions: jax.Array
) -> tuple[Any, jax.Array, jax.Array]:
  """Steps a batch of environments, one key each, and resets those that are done.

  Returns:
    The next states, the rewards and the `done` flags. Where `done` is true, the state
    is the initial state of a new episode.
  """
  return step_and_reset(env, keys, states, actions)[:3]

"""The T-maze (Bakker 2001), which tests memory of one cue over a corridor."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rmc_jax.validation import check_size

MAX_LENGTH = 2**20
NORTH, EAST, SOUTH, WEST = range(4)
_GOAL_REWARD, _PENALTY = 4.0, -0.1
_EXTRA_STEPS = 10  # The time limit is twice the length plus this.
# The cue for north, the cue for south, the corridor and the junction.
_OBSERVATIONS = np.array([(0, 1, 1), (1, 1, 0), (1, 0, 1), (0, 1, 0)], np.float32)
_FLOOR_COLOR, _GOAL_COLOR, _AGENT_COLOR = (0.8, 0.8, 0.8), (1, 0.7, 0), (0, 0.4, 1)


class State(NamedTuple):
  """The state of an episode. Fields are checkpoint keys.

  Attributes:
    length: the column of the junction.
    goal_row: -1 for the north arm, or 1 for the south arm.
    row: the agent's row, which is 0 until it enters an arm.
    column: the agent's column, from 0.
    time: the number of steps taken.
  """

  length: jax.Array
  goal_row: jax.Array
  row: jax.Array
  column: jax.Array
  time: jax.Array


@dataclasses.dataclass(frozen=True)
class TMaze:
  """A T-maze whose first observation alone tells which arm has the goal.

  Actions are north, east, south and west. docs/rl.md has the rules.

  Attributes:
    length: the number of steps from the start to the junction.
  """

  length: int = 10
  num_actions = 4

  def __post_init__(self) -> None:
    check_size("length", self.length, 1, MAX_LENGTH)

  def reset(self, key: jax.Array) -> State:
    return self.reset_with_length(key, self.length)

  def reset_with_length(self, key: jax.Array, length: ArrayLike) -> State:
    """Returns the initial state of a corridor of `length`, which may be traced."""
    zero = jnp.int32(0)
    goal_row = jax.random.rademacher(key, (), jnp.int32)
    return State(jnp.asarray(length, jnp.int32), goal_row, zero, zero, zero)

  def step(
    self, key: jax.Array, state: State, action: jax.Array
  ) -> tuple[State, jax.Array, jax.Array]:
    del key
    row = jnp.int32([-1, 0, 1, 0])[action] * (state.column == state.length)
    column = jnp.clip(state.column + jnp.int32([0, 1, 0, -1])[action], 0, state.length)
    has_moved_in_corridor = column != state.column
    reward = jnp.where(
      row == state.goal_row, _GOAL_REWARD, _PENALTY * ~has_moved_in_corridor
    )
    state = state._replace(row=row, column=column, time=state.time + 1)
    done = (row != 0) | (state.time >= 2 * state.length + _EXTRA_STEPS)
    return state, reward.astype(jnp.float32), done

  def is_truncated(self, state: State, next_state: State) -> jax.Array:
    del state
    return next_state.row == 0

  def observe(self, state: State) -> jax.Array:
    index = jnp.where(
      state.time == 0, state.goal_row > 0, 2 + (state.column == state.length)
    )
    return jnp.asarray(_OBSERVATIONS)[index]

  def render(self, state: State) -> jax.Array:
    rows, columns = np.mgrid[-1:2, : self.length + 1][..., None]
    is_junction = columns == state.length
    image = jnp.zeros((3, self.length + 1, 3), jnp.float32)
    for mask, color in (
      ((rows == 0) | is_junction, _FLOOR_COLOR),
      ((rows == state.goal_row) & is_junction, _GOAL_COLOR),
      ((rows == state.row) & (columns == state.column), _AGENT_COLOR),
    ):
      image = jnp.where(mask, jnp.float32(color), image)
    return image

  def figures(self, state: State) -> dict[str, jax.Array]:
    return {"solved": state.row == state.goal_row}

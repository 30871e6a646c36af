"""Viewport BoxWorld (Zambaldi et al. 2018; the paper's appendix A.3)."""

import colorsys
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.envs.base import MARGIN, get_cell_indices, get_viewport_offsets
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_size

_ROOM_SIDE, _NUM_COLORS = 12, 20
_BOARD_SIDE = _ROOM_SIDE + 2  # With the wall.
_MAX_BOXES = 11  # More boxes rarely fit on a board.
# A position is one of these indices.
CELLS = get_cell_indices(_BOARD_SIDE, _BOARD_SIDE)
_STRIDE = _BOARD_SIDE + 2 * MARGIN
_MOVES = np.array([-_STRIDE, _STRIDE, -1, 1], np.int32)

# Item codes. A key and its lock share a code, which is at least FIRST_COLOR.
FLOOR, WALL, GEM, AGENT, FIRST_COLOR = range(5)
NO_LOCK, SOLUTION, DISTRACTOR = range(3)
_PALETTE = np.array(
  [(gray,) * 3 for gray in (800 / 999, 0, 1, 500 / 999)]
  + [colorsys.hsv_to_rgb(n / _NUM_COLORS, 0.5, 0.7) for n in range(_NUM_COLORS)],
  np.float32,
)
# For each position, the side of the smallest room that has it. Rooms share a corner.
_MIN_ROOM_SIDE = np.full(_STRIDE**2, _BOARD_SIDE, np.int8)
_MIN_ROOM_SIDE[CELLS[1:-1, 1:-1]] = 1 + np.indices((_ROOM_SIDE, _ROOM_SIDE)).max(0)
# A content needs empty floor from one row and column before it to one after its lock.
_BOX_POSITIONS, _AGENT_POSITIONS = CELLS[2:12, 2:10].ravel(), CELLS[2:12, 1:12].ravel()


class State(NamedTuple):
  """The state of an episode. Fields are checkpoint keys.

  Attributes:
    items: the item code at each position.
    locks: the lock type at each position.
    agent: the agent's position.
    held: the color of the held key, or `FLOOR` for none.
    steps: the episode's step count.
    solved: whether the agent has collected the gem.
  """

  items: jax.Array
  locks: jax.Array
  agent: jax.Array
  held: jax.Array
  steps: jax.Array
  solved: jax.Array


def _sample_position(
  allowed: jax.Array, positions: np.ndarray, sample: jax.Array
) -> jax.Array:
  """Maps a uniform sample in [0, 1) to one of the allowed positions."""
  rank = (sample * allowed.sum()).astype(jnp.int32)
  return jnp.asarray(positions, jnp.int32)[(allowed.cumsum() > rank).argmax()]


def _sample_item_positions(
  used: jax.Array, samples: jax.Array, side: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Returns the positions of the loose key and the boxes, and whether all fit."""
  rows, columns = np.divmod(_BOX_POSITIONS, _STRIDE)

  def position_item(allowed: jax.Array, item: tuple) -> tuple[jax.Array, tuple]:
    width, sample = item
    position = _sample_position(allowed, _BOX_POSITIONS, sample)
    row, column = jnp.divmod(position, _STRIDE)
    near = (
      (abs(rows - row) <= 1) & (columns >= column - 2) & (columns <= column + width)
    )
    return allowed & ~(near & (width > 0)), (position, allowed.any())

  widths = used * (1 + (jnp.arange(len(used)) > 0))
  inside = side > _MIN_ROOM_SIDE[_BOX_POSITIONS + 2]
  _, (positions, fits) = jax.lax.scan(position_item, inside, (widths, samples))
  return positions, (fits | ~used).all()


@dataclasses.dataclass(frozen=True)
class BoxWorld:
  """Actions are up, down, left and right. docs/rl.md has the rules.

  Attributes:
    min_path: the minimum number of boxes on the solution path, including the gem's.
    max_path: the maximum.
    min_distractors: the minimum number of distractor boxes, which end the episode.
    max_distractors: the maximum.
    max_steps: the time limit, at which an episode is truncated.
    min_side: the side of the smallest room. The largest, and the paper's, is 12.
  """

  min_path: int = 1
  max_path: int = 5
  min_distractors: int = 0
  max_distractors: int = 5
  max_steps: int = 120
  min_side: int = _ROOM_SIDE
  num_actions = 4

  def __post_init__(self) -> None:
    check_size("min_path", self.min_path)
    check_size("max_path", self.max_path, self.min_path)
    check_size("min_distractors", self.min_distractors, 0)
    check_size("max_distractors", self.max_distractors, self.min_distractors)
    check_size("max_steps", self.max_steps)
    check_size("min_side", self.min_side, 5, _ROOM_SIDE)
    if (boxes := self.max_path + self.max_distractors) > _MAX_BOXES:
      raise UsageError(
        f"max_path + max_distractors is {boxes}, but the maximum is {_MAX_BOXES}"
      )

  def reset(self, key: jax.Array) -> State:
    def try_level(key: jax.Array) -> tuple[jax.Array, State, jax.Array]:
      key, subkey = jax.random.split(key)
      return key, *self._generate_level(subkey)

    first = try_level(key)
    return jax.lax.while_loop(lambda x: ~x[2], lambda x: try_level(x[0]), first)[1]

  def step(
    self, key: jax.Array, state: State, action: jax.Array
  ) -> tuple[State, jax.Array, jax.Array]:
    del key
    target = state.agent + jnp.asarray(_MOVES)[action]
    item, lock = state.items[target], state.locks[target]
    opens = (lock != NO_LOCK) & (item == state.held)
    # A content's lock is on its right.
    loose = (lock == NO_LOCK) & (state.locks[target + 1] == NO_LOCK)
    takes, solved = loose & (item >= FIRST_COLOR), loose & (item == GEM)
    moves = (item == FLOOR) | opens | takes | solved
    failed = opens & (lock == DISTRACTOR)
    cleared = moves & (jnp.arange(len(_MIN_ROOM_SIDE)) == target)
    state = State(
      items=jnp.where(cleared, FLOOR, state.items),
      locks=jnp.where(cleared, NO_LOCK, state.locks),
      agent=jnp.where(moves, target, state.agent),
      held=jnp.where(takes, item, jnp.where(opens, FLOOR, state.held)),
      steps=state.steps + 1,
      solved=solved,
    )
    reward = jnp.float32(10 * solved + opens - 2 * failed)
    return state, reward, solved | failed | (state.steps >= self.max_steps)

  def is_truncated(self, state: State, next_state: State) -> jax.Array:
    terminated = next_state.solved | (state.locks[next_state.agent] == DISTRACTOR)
    return (next_state.steps >= self.max_steps) & ~terminated

  def observe(self, state: State) -> jax.Array:
    """[5, 5, 6]: the cells around the agent, and the held key's color or zeros."""
    view = self._render_cells(state, state.agent + get_viewport_offsets(_BOARD_SIDE))
    held = jnp.asarray(_PALETTE)[state.held] * (state.held != FLOOR)
    return jnp.concatenate([view, jnp.broadcast_to(held, view.shape)], -1)

  def render(self, state: State) -> jax.Array:
    """Returns the board, with the held key in the top left corner."""
    held = jnp.asarray(_PALETTE)[jnp.maximum(state.held, WALL)]
    return self._render_cells(state, CELLS).at[0, 0].set(held)

  def figures(self, state: State) -> dict[str, jax.Array]:
    return {"solved": state.solved}

  def _render_cells(self, state: State, cells: jax.Array | np.ndarray) -> jax.Array:
    return jnp.asarray(_PALETTE)[
      jnp.where(cells == state.agent, AGENT, state.items[cells])
    ]

  def _shuffle_hues(self, key: jax.Array, hues: jax.Array) -> jax.Array:
    """Returns a permutation of `hues`. The solution path uses the first ones."""
    return jax.random.permutation(key, hues)

  def _generate_level(self, key: jax.Array) -> tuple[State, jax.Array]:
    """Returns a level, and whether its boxes fit in the room."""
    size_key, color_key, key = jax.random.split(key, 3)
    path, distractors = jax.random.randint(
      size_key,
      (2,),
      np.array([self.min_path, self.min_distractors]),
      np.array([self.max_path, self.max_distractors]) + 1,
    )
    colors = FIRST_COLOR + self._shuffle_hues(color_key, jnp.arange(_NUM_COLORS))
    # Item 0 is the loose key, then come the path's boxes, and then the distractors.
    index = jnp.arange(1 + self.max_path + self.max_distractors)
    samples = jax.random.uniform(key, (4, len(index)), jnp.float32)
    used, on_path = index <= path + distractors, index <= path
    distractor_locks = (samples[0] * path).astype(jnp.int32)
    distractor_keys = path + (samples[1] * (_NUM_COLORS - 1 - path)).astype(jnp.int32)
    locks = colors[jnp.where(on_path, index - 1, distractor_locks)]
    contents = jnp.where(
      index == path, GEM, colors[jnp.where(on_path, index, distractor_keys)]
    )

    side = self.min_side + (samples[3, 1] * (_ROOM_SIDE + 1 - self.min_side)).astype(
      jnp.int32
    )
    positions, fits = _sample_item_positions(used, samples[2], side)
    positions = jnp.where(used, positions, len(_MIN_ROOM_SIDE))

    def scatter_items(
      board: jax.Array, indices: jax.Array, values: jax.Array
    ) -> jax.Array:
      return board.at[indices].set(values.astype(jnp.int8), mode="drop")

    room = jnp.where(side >= _MIN_ROOM_SIDE, FLOOR, WALL).astype(jnp.int8)
    items = scatter_items(room, positions, contents)
    items = scatter_items(items, positions[1:] + 1, locks[1:])
    lock_types = jnp.where(on_path, SOLUTION, DISTRACTOR)[1:]
    return State(
      items=items,
      locks=scatter_items(jnp.zeros_like(items), positions[1:] + 1, lock_types),
      agent=_sample_position(
        items[_AGENT_POSITIONS] == FLOOR, _AGENT_POSITIONS, samples[3, 0]
      ),
      held=jnp.int8(FLOOR),
      steps=jnp.int32(0),
      solved=jnp.bool(False),
    ), fits

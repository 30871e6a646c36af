"""Mini Pacman (Weber et al. 2017) in its regular mode."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.envs.base import MARGIN, get_cell_indices, get_viewport_offsets
from rmc_jax.validation import check_choice, check_size

_TOP_HALF = (
  "###################",
  "#...#.........#...#",
  "#.#.#.#######.#.#.#",
  "#.................#",
  "#.#.#.#######.#.#.#",
  "#.#.............#.#",
  "#.####.#####.####.#",
  "#......#####......#",
)
_MAZE = np.array([list(row) for row in _TOP_HALF + _TOP_HALF[-2::-1]]) == "#"
CELLS = get_cell_indices(*_MAZE.shape)  # A position is one of these indices.
_STRIDE = _MAZE.shape[1] + 2 * MARGIN
_WALLS = np.pad(_MAZE, MARGIN, constant_values=True).ravel()
_FREE_CELLS = CELLS[~_MAZE]
_DIRECTIONS = np.array([(0, 1), (-1, 0), (0, -1), (1, 0)])  # Right, up, left, down.
_MOVES = _DIRECTIONS @ (_STRIDE, 1)
_ABSENT = 0  # A cell in the margin, for eaten pills and absent ghosts.
_POWER_DURATION, _RANDOM_TURN_PROBABILITY = 20, 0.05
_FOOD_REWARD, _PILL_REWARD, _GHOST_REWARD = 1.0, 2.0, 5.0


class State(NamedTuple):
  """The state of an episode. Fields are checkpoint keys.

  Attributes:
    level: the level number, from 1.
    frame: the episode's step count, over all levels.
    agent: the agent's position.
    power: the steps for which ghosts can still be eaten.
    food: a flag for each position.
    pills: their positions, [2], or 0 once eaten.
    ghosts: their positions, or 0 for none.
    headings: their directions: right, up, left or down.
  """

  level: jax.Array
  frame: jax.Array
  agent: jax.Array
  power: jax.Array
  food: jax.Array
  pills: jax.Array
  ghosts: jax.Array
  headings: jax.Array


@functools.cache
def _compute_ghost_starts() -> tuple[np.ndarray, np.ndarray]:
  """Per agent cell: the free cells with valid ghost starts first, and their count."""
  offsets = np.stack(np.divmod(_FREE_CELLS, _STRIDE), -1)
  offsets = offsets - offsets[:, None]
  near = ((offsets >= -5) & (offsets <= 4)).all(-1)
  return _FREE_CELLS[np.argsort(near, stable=True)], (~near).sum(1)


def _choose_headings(state: State, samples: jax.Array) -> jax.Array:
  """Returns each ghost's next heading, given one uniform sample per ghost."""
  exits = ~jnp.asarray(_WALLS)[state.ghosts[:, None] + _MOVES]
  ahead = exits & (jnp.arange(4) == state.headings[:, None])
  options = exits & (jnp.arange(4) != (state.headings[:, None] + 2) % 4)
  in_corridor = jnp.where(ahead.any(1), state.headings, options.argmax(1))

  row, column = jnp.divmod(state.agent, _STRIDE)
  rows, columns = jnp.divmod(state.ghosts[:, None], _STRIDE)
  scores = (row - rows) * _DIRECTIONS[:, 0] + (column - columns) * _DIRECTIONS[:, 1]
  scores = jnp.where(state.power > 0, -scores, scores)
  greedy_heading = jnp.where(options, scores, -_STRIDE).argmax(1)
  random_rank = samples / _RANDOM_TURN_PROBABILITY * options.sum(1)
  random_heading = (options.cumsum(1) > random_rank[:, None]).argmax(1)
  turns_randomly = (random_rank < options.sum(1)) & (state.power == 0)
  return jnp.where(
    exits.sum(1) == 2,
    in_corridor,
    jnp.where(turns_randomly, random_heading, greedy_heading),
  )


def _render_cells(state: State, cells: jax.Array | np.ndarray) -> jax.Array:
  layers = [
    (cells == state.agent, (0, 1, 0)),
    ((cells[..., None] == state.ghosts).any(-1), (1, state.power / _POWER_DURATION, 0)),
    ((cells[..., None] == state.pills).any(-1), (0, 1, 1)),
    (state.food[cells], (0, 0, 1)),
    (jnp.asarray(_WALLS)[cells], (1, 1, 1)),
  ]
  image = jnp.zeros((*cells.shape, 3), jnp.float32)
  for mask, color in reversed(layers):
    image = jnp.where(mask[..., None], jnp.array(color, jnp.float32), image)
  return image


@dataclasses.dataclass(frozen=True)
class MiniPacman:
  """Actions are stay, right, up, left and down. docs/rl.md has the rules.

  Attributes:
    view: "viewport" for the 5x5 cells around the agent, or "full" for all 15x19.
    max_steps: the time limit, at which an episode is truncated.
  """

  view: Literal["viewport", "full"] = "viewport"
  max_steps: int = 3000
  num_actions = 5

  def __post_init__(self) -> None:
    check_choice("view", self.view, ("viewport", "full"))
    check_size("max_steps", self.max_steps)

  def reset(self, key: jax.Array, level: jax.Array | int = 1) -> State:
    """Returns the initial state of an episode, or of a later level."""
    max_ghosts = 1 + self.max_steps // len(_FREE_CELLS) // 2
    samples = jax.random.uniform(key, (3 + max_ghosts,), jnp.float32)
    starts, counts = map(jnp.asarray, _compute_ghost_starts())
    cell_indices = (samples[:3] * len(_FREE_CELLS)).astype(jnp.int32)
    start_indices, headings = jnp.divmod(
      (samples[3:] * 4 * counts[cell_indices[0]]).astype(jnp.int32), 4
    )
    ghost_mask = jnp.arange(max_ghosts) <= (level - 1) // 2
    cells = jnp.asarray(_FREE_CELLS, jnp.int32)[cell_indices]
    return State(
      level=jnp.int32(level),
      frame=jnp.int32(0),
      agent=cells[0],
      power=jnp.int32(0),
      food=jnp.asarray(~_WALLS),
      pills=cells[1:],
      ghosts=jnp.where(
        ghost_mask, starts[cell_indices[0], start_indices], _ABSENT
      ).astype(jnp.int32),
      headings=headings,
    )

  def step(
    self, key: jax.Array, state: State, action: jax.Array
  ) -> tuple[State, jax.Array, jax.Array]:
    level_key, ghost_key = jax.random.split(key)
    frame = state.frame + 1
    target = state.agent + jnp.array([0, *_MOVES], jnp.int32)[action]
    agent = jnp.where(jnp.asarray(_WALLS)[target], state.agent, target)
    reward = _FOOD_REWARD * state.food[agent]
    food = state.food & (jnp.arange(len(_WALLS)) != agent)
    state = jax.tree.map(
      functools.partial(jnp.where, food.any()),
      state._replace(agent=agent, food=food, power=jnp.maximum(state.power - 1, 0)),
      self.reset(level_key, state.level + 1),
    )

    reached = state.pills == state.agent
    state = state._replace(
      frame=frame,
      pills=jnp.where(reached & (reached.cumsum() == 1), _ABSENT, state.pills),
      power=jnp.where(reached.any(), _POWER_DURATION, state.power),
    )
    state, contact = self._move_ghosts(ghost_key, state)
    reward += _PILL_REWARD * reached.any() + _GHOST_REWARD * (
      contact & (state.power > 0)
    )
    done = (contact & (state.power == 0)) | (frame >= self.max_steps)
    return state, reward.astype(jnp.float32), done

  def is_truncated(self, state: State, next_state: State) -> jax.Array:
    del state
    # An eaten ghost is removed, so one in the agent's cell has ended the episode.
    terminated = (next_state.ghosts == next_state.agent).any() & (next_state.power == 0)
    return (next_state.frame >= self.max_steps) & ~terminated

  def observe(self, state: State) -> jax.Array:
    if self.view == "full":
      return self.render(state)
    return _render_cells(state, state.agent + get_viewport_offsets(_MAZE.shape[1]))

  def render(self, state: State) -> jax.Array:
    return _render_cells(state, CELLS)

  def figures(self, state: State) -> dict[str, jax.Array]:
    return {"level": state.level}

  def _move_ghosts(self, key: jax.Array, state: State) -> tuple[State, jax.Array]:
    """Moves ghosts in order until one touches the agent. Returns whether one did."""
    move_samples, turn_samples = jax.random.uniform(
      key, (2, len(state.ghosts)), jnp.float32
    )
    speed = (4 + state.level) / jnp.where(state.power > 0, 20, 10)
    headings = _choose_headings(state, turn_samples).astype(jnp.int32)
    moved = state.ghosts + jnp.asarray(_MOVES, jnp.int32)[headings]
    moves = (
      (move_samples < speed) & (state.ghosts != _ABSENT) & (state.ghosts != state.agent)
    )
    meets = jnp.where(moves, moved, state.ghosts) == state.agent
    has_turn = meets.cumsum() == meets
    ghosts = jnp.where(moves & has_turn, moved, state.ghosts)
    return state._replace(
      ghosts=jnp.where(meets & has_turn & (state.power > 0), _ABSENT, ghosts),
      headings=jnp.where(moves & has_turn, headings, state.headings),
    ), meets.any()

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.envs import TMaze
from rmc_jax.envs.t_maze import EAST, NORTH, SOUTH, WEST
from rmc_jax.errors import UsageError

ENV, KEY = TMaze(3), jax.random.key(0)
reset, step, observe = map(jax.jit, (ENV.reset, ENV.step, ENV.observe))
MAZE = ("###.", "....", "###.")
MOVES = {NORTH: (-1, 0), EAST: (0, 1), SOUTH: (1, 0), WEST: (0, -1)}


@pytest.mark.parametrize("choices", [(0, 1, 1, 1, 2, 3), (0, 1, 2, 3, 3)])
@given(seed=st.integers(0, 1000))
def test_step_matches_a_walk_on_the_grid(choices, seed):
  state, (row, column) = reset(jax.random.key(seed)), (1, 0)
  goal_row = {(0, 1, 1): 0, (1, 1, 0): 2}[tuple(observe(state).tolist())]
  for time, action in enumerate(np.random.default_rng(seed).choice(choices, 16), 1):
    new_row, new_column = np.add((row, column), MOVES[action])
    expected_reward = -0.1
    if 0 <= new_column < 4 and MAZE[new_row][new_column] == ".":
      row, column = new_row, new_column
      expected_reward = 0 if row == 1 else 4 if row == goal_row else -0.1
    previous_state, (state, reward, done) = state, step(KEY, state, action)
    assert reward == pytest.approx(expected_reward)
    assert done == (row != 1 or time == 16)
    # Neither the start's cell nor any other shows the cue again.
    assert observe(state).tolist() == ([0, 1, 0] if column == 3 else [1, 0, 1])
    if done:
      break
  assert ENV.is_truncated(previous_state, state) == (row == 1)
  assert ENV.figures(state)["solved"] == (row == goal_row)


def test_reset_chooses_each_arm_equally_often():
  states = jax.vmap(reset)(jax.random.split(KEY, 4000))
  assert np.mean(np.asarray(states.goal_row) == 1) == pytest.approx(0.5, abs=0.03)


def test_render_shows_the_maze_the_agent_and_the_goal():
  state = reset(KEY)
  image = np.asarray(jax.jit(ENV.render)(state))
  assert image.any(-1).tolist() == [[cell == "." for cell in row] for row in MAZE]
  is_marked = image.std(-1) > 0.1
  assert set(map(tuple, np.argwhere(is_marked))) == {
    (1, 0),
    (1 + state.goal_row.item(), 3),
  }


def test_t_maze_rejects_a_length_of_zero():
  with pytest.raises(UsageError, match="length must be an integer of at least 1"):
    TMaze(0)

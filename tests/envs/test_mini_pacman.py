import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rmc_jax.envs import MiniPacman, step_batch
from rmc_jax.envs.mini_pacman import CELLS

ENV = MiniPacman()
KEYS = jax.random.split(jax.random.key(0), 4000)
STAY, RIGHT, UP, LEFT, DOWN = range(5)
START = jax.device_get(jax.jit(ENV.reset)(KEYS[0]))
FREE = START.food[CELLS]
COORDINATES = {int(cell): position for position, cell in np.ndenumerate(CELLS)}
FULL_SPEED_LEVEL = 16  # A level at which even fleeing ghosts move at every step.
step_many = jax.jit(jax.vmap(ENV.step, (0, None, None)))


def make_state(agent, ghosts=(), pills=(), food=None, **fields):
  """Ghosts are (row, column, the action of their heading)."""

  def pad_values(values, size):
    return np.pad(np.array(values, np.int32), (0, size - len(values)))

  flags = START.food.copy()
  if food is not None:
    flags = np.isin(np.arange(len(flags)), [CELLS[position] for position in food])
  return START._replace(
    agent=np.int32(CELLS[agent]),
    food=flags,
    pills=pad_values([CELLS[position] for position in pills], 2),
    ghosts=pad_values([CELLS[ghost[:2]] for ghost in ghosts], 11),
    headings=pad_values([ghost[2] - 1 for ghost in ghosts], 11),
    **{name: np.int32(number) for name, number in fields.items()},
  )


def sample_transitions(state, action=STAY):
  return jax.device_get(step_many(KEYS, state, action))


def step(state, action=STAY):
  return jax.tree.map(lambda a: a[0], sample_transitions(state, action))


def count_frequencies(cells):
  counts = collections.Counter(COORDINATES.get(cell) for cell in cells.tolist())
  return {position: count / len(cells) for position, count in counts.items()}


def test_maze_has_the_reference_shape_and_exit_counts():
  exits = sum(np.roll(FREE, shift, axis) * 1 for shift in (1, -1) for axis in (0, 1))
  assert FREE.shape == (15, 19)
  assert collections.Counter(exits[FREE].tolist()) == {2: 114, 3: 16, 4: 8}


@pytest.mark.parametrize(("level", "count"), [(1, 1), (2, 1), (3, 2), (22, 11)])
def test_reset_samples_positions_uniformly(level, count):
  states = jax.device_get(jax.jit(jax.vmap(ENV.reset, (0, None)))(KEYS, level))
  assert ((states.ghosts > 0).sum(1) == count).all()
  assert (states.food.sum(1) == 138).all()
  assert not states.power.any()
  for cells in (states.agent, *states.pills.T, states.ghosts[:, 0]):
    assert set(cells) == set(CELLS[FREE])
  assert (states.pills[:, 0] == states.pills[:, 1]).any()
  assert np.bincount(states.headings[:, 0]) == pytest.approx([1000] * 4, rel=0.1)
  pairs = zip(states.ghosts[:, 0].tolist(), states.agent.tolist(), strict=True)
  offsets = {
    tuple(np.subtract(COORDINATES[ghost], COORDINATES[agent])) for ghost, agent in pairs
  }
  assert not any(-5 <= row <= 4 and -5 <= column <= 4 for row, column in offsets)
  assert any(row == 5 and abs(column) < 4 for row, column in offsets)


@pytest.mark.parametrize(
  ("action", "position"),
  [(STAY, (3, 3)), (RIGHT, (3, 4)), (UP, (2, 3)), (LEFT, (3, 2)), (DOWN, (4, 3))],
)
def test_step_moves_the_agent_and_eats_food_once(action, position):
  state, reward, done = step(make_state((3, 3)), action)
  assert (COORDINATES[state.agent], reward, done, state.food.sum()) == (
    position,
    1,
    False,
    137,
  )
  assert step(state)[1] == 0


def test_step_is_blocked_by_a_wall():
  assert COORDINATES[step(make_state((1, 1)), UP)[0].agent] == (1, 1)


def test_step_eats_one_pill_and_decrements_power():
  state, history = make_state((1, 1), pills=[(1, 1)] * 2), []
  for _ in range(23):
    state, reward, _ = step(state)
    history.append((reward, state.power))
  assert history[:3] == [(3, 20), (2, 20), (0, 19)]
  assert history[-3:] == [(0, 1), (0, 0), (0, 0)]


def test_step_starts_the_next_level_after_the_last_food():
  last = make_state((1, 1), food=[(1, 2)], level=2, power=9, frame=50)
  states, rewards, dones = sample_transitions(last, RIGHT)
  assert (set(states.level), set(states.frame), dones.any()) == ({3}, {51}, False)
  assert (states.food.sum(1) == 138).all()
  assert ((states.ghosts > 0).sum(1) == 2).all()
  assert len(set(states.agent)) == 138
  assert set(zip(rewards, states.power, strict=True)) == {(1, 0), (3, 20)}


@pytest.mark.parametrize(
  ("level", "power", "speed"),
  [(1, 0, 0.5), (1, 1, 0.5), (1, 2, 0.25), (3, 0, 0.7), (7, 0, 1), (7, 9, 0.55)],
)
def test_step_moves_ghosts_with_the_level_probability(level, power, speed):
  states, _, _ = sample_transitions(
    make_state((13, 1), [(1, 7, RIGHT)], level=level, power=power)
  )
  assert count_frequencies(states.ghosts[:, 0])[1, 8] == pytest.approx(speed, abs=0.03)


@pytest.mark.parametrize(
  ("agent", "ghost", "power", "expected"),
  [
    ((1, 5), (1, 7, RIGHT), 0, {(1, 8): 1}),  # Straight on, away from the agent.
    ((1, 10), (1, 7, RIGHT), 9, {(1, 8): 1}),  # And towards it, though fleeing.
    ((13, 1), (1, 1, UP), 0, {(1, 2): 1}),  # Around a corner.
    ((13, 1), (1, 1, LEFT), 0, {(2, 1): 1}),
    ((13, 3), (3, 3, RIGHT), 0, {(4, 3): 0.967, (3, 4): 0.017, (2, 3): 0.017}),
    ((13, 3), (3, 3, UP), 0, {(3, 4): 0.967, (3, 2): 0.017, (2, 3): 0.017}),  # A tie.
    ((13, 3), (3, 3, RIGHT), 9, {(2, 3): 1}),
    ((13, 3), (3, 3, DOWN), 9, {(3, 4): 1}),
  ],
)
def test_step_chooses_ghost_headings(agent, ghost, power, expected):
  states, _, _ = sample_transitions(
    make_state(agent, [ghost], level=FULL_SPEED_LEVEL, power=power)
  )
  assert count_frequencies(states.ghosts[:, 0]) == pytest.approx(expected, abs=0.009)
  moves = np.subtract(COORDINATES[states.ghosts[0, 0]], ghost[:2]).tolist()
  assert moves == [[0, 1], [-1, 0], [0, -1], [1, 0]][states.headings[0, 0]]


@pytest.mark.parametrize("ghost", [(1, 8, RIGHT), (1, 8, LEFT), (1, 9, LEFT)])
def test_step_detects_contact_before_and_after_a_ghost_moves(ghost):
  _, reward, done = step(
    make_state((1, 7), [ghost], level=FULL_SPEED_LEVEL, power=1), RIGHT
  )
  assert (reward, done) == (1, True)
  state, reward, done = step(
    make_state((1, 7), [ghost], level=FULL_SPEED_LEVEL, power=2), RIGHT
  )
  assert (reward, done, state.ghosts.any()) == (6, False, False)


def test_step_applies_a_pill_before_ghost_contact():
  _, reward, done = step(make_state((1, 7), [(1, 8, LEFT)], pills=[(1, 8)]), RIGHT)
  assert (reward, done) == (8, False)


def test_step_skips_ghosts_after_an_eaten_one_and_keeps_items():
  ghosts = [(3, 7, RIGHT), (3, 9, LEFT), (1, 8, LEFT), (1, 7, LEFT), (3, 11, LEFT)]
  state, reward, _ = step(
    make_state((1, 7), ghosts, [(3, 8)], level=FULL_SPEED_LEVEL, power=9)
  )
  positions = [COORDINATES.get(cell) for cell in state.ghosts[:5]]
  assert positions == [(3, 8), (3, 8), None, (1, 7), (3, 11)]
  assert (reward, state.food.sum(), COORDINATES[state.pills[0]]) == (6, 137, (3, 8))


def test_step_is_done_at_max_steps():
  assert [step(make_state((1, 1), frame=frame))[2] for frame in (2998, 2999)] == [
    False,
    True,
  ]


@pytest.mark.parametrize(
  ("frame", "ghosts", "power", "truncated"),
  [
    (2998, [], 0, False),
    (2999, [], 0, True),
    (2999, [(1, 8, LEFT)], 0, False),
    (2999, [(1, 7, LEFT)], 1, False),
    (2999, [(1, 8, LEFT), (1, 7, LEFT)], 9, True),
  ],
)
def test_is_truncated_excludes_death_on_the_last_step(frame, ghosts, power, truncated):
  state = make_state((1, 7), ghosts, level=FULL_SPEED_LEVEL, frame=frame, power=power)
  assert ENV.is_truncated(state, step(state)[0]) == truncated


def test_observe_returns_the_colors_and_the_viewport():
  ghosts, pills = [(1, 1, UP), (1, 2, UP)], [(1, 2), (1, 3)]
  state = make_state((1, 1), ghosts, pills, food=[(1, 2), (1, 3), (2, 1)], power=5)
  state = jax.device_put(state)
  board = np.asarray(MiniPacman("full").observe(state))
  assert board[1, :4].tolist() == [[1, 1, 1], [0, 1, 0], [1, 0.25, 0], [0, 1, 1]]
  assert board[2:4, 1].tolist() == [[0, 0, 1], [0, 0, 0]]
  walled = np.pad(board, ((2, 2), (2, 2), (0, 0)), constant_values=1)
  np.testing.assert_array_equal(ENV.observe(state), walled[1:6, 1:6])


def test_mini_pacman_gives_a_random_policy_about_ten_points():
  def step_randomly(states, key):
    actions = jax.random.randint(key, (256,), 0, 5)
    states, *outcome = step_batch(ENV, jax.random.split(key, 256), states, actions)
    return states, outcome

  _, (rewards, dones) = jax.lax.scan(
    step_randomly, jax.vmap(ENV.reset)(KEYS[:256]), KEYS[:500]
  )
  # Each environment's first three episodes, so that long ones are not left out.
  episode_mask = jnp.cumsum(dones, 0) - dones < 3
  assert 8.5 < (rewards * episode_mask).sum() / (3 * 256) < 11.5

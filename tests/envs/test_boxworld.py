import collections

import jax
import numpy as np
import pytest

from rmc_jax.envs import BoxWorld, step_batch
from rmc_jax.envs.boxworld import (
  CELLS,
  DISTRACTOR,
  FIRST_COLOR,
  FLOOR,
  GEM,
  NO_LOCK,
  SOLUTION,
  WALL,
)

ENV = BoxWorld()
KEYS = jax.random.split(jax.random.key(0), 600)
MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
UP, DOWN, LEFT, RIGHT = range(4)


@pytest.fixture(scope="module")
def levels():
  return jax.device_get(jax.jit(jax.vmap(ENV.reset))(KEYS))


def parse_board(image):
  """The agent, the loose key, and the boxes as (content, lock), from pixels alone."""
  colored = {
    (row, column): tuple(image[row, column].round(2))
    for row, column in np.ndindex(14, 14)
    if np.ptp(image[row, column]) > 0 or image[row, column, 0] == 1
  }
  (agent,) = map(tuple, np.argwhere((abs(image - 0.5) < 0.01).all(-1)))
  boxes = [((r, c), (r, c + 1)) for r, c in colored if (r, c + 1) in colored]
  (loose,) = colored.keys() - {cell for box in boxes for cell in box}
  return agent, loose, boxes, colored


def find_route(start, goal, blocked):
  routes, queue = {start: []}, collections.deque([start])
  while goal not in routes:
    cell = queue.popleft()
    for action, (down, right) in enumerate(MOVES):
      neighbor = cell[0] + down, cell[1] + right
      if neighbor not in routes and (neighbor == goal or neighbor not in blocked):
        routes[neighbor] = [*routes[cell], action]
        queue.append(neighbor)
  return routes[goal]


def solve_level(image):
  """The actions that reach the gem, the boxes on the way, and the other boxes."""
  agent, loose, boxes, colored = parse_board(image)
  path, required_color = [], (1, 1, 1)
  while required_color != colored[loose]:  # Backwards from the gem.
    (box,) = (box for box in boxes if colored[box[0]] == required_color)
    path, required_color = [box, *path], colored[box[1]]
  actions, blocked = [], {*colored, *map(tuple, np.argwhere(~image.any(-1)))}
  for goal in [loose, *(cell for box in path for cell in box[::-1])]:
    actions += find_route(agent, goal, blocked)
    agent, blocked = goal, blocked - {goal}
  return actions, len(path), len(boxes) - len(path)


@jax.jit
@jax.vmap
def run_actions(state, actions):
  def step(state, action):
    state, reward, done = ENV.step(KEYS[0], state, action)
    return state, (state, reward, done)

  return jax.lax.scan(step, state, actions)[1]


def test_boxworld_gives_an_independent_solver_the_full_reward(levels):
  plans, paths, distractor_counts = zip(
    *map(solve_level, np.asarray(jax.vmap(ENV.render)(levels))), strict=True
  )
  actions = np.array([plan + [0] * (120 - len(plan)) for plan in plans])
  states, rewards, dones = jax.device_get(run_actions(levels, actions))
  for index, plan in enumerate(plans):
    assert dones[index].argmax() == len(plan) - 1
    assert states.solved[index, len(plan) - 1]
    assert rewards[index, : len(plan)].sum() == paths[index] + 10
  assert np.bincount(paths)[1:] == pytest.approx([120] * 5, rel=0.25)
  assert np.bincount(distractor_counts) == pytest.approx([100] * 6, rel=0.25)


def test_reset_makes_smaller_rooms_square_and_solvable():
  env = BoxWorld(max_path=2, max_distractors=1, min_side=5)
  small = jax.jit(jax.vmap(env.reset))(KEYS)
  images = np.asarray(jax.vmap(env.render)(small))
  assert set(images.any(-1).sum((1, 2))) == {side**2 for side in range(5, 13)}
  plans = [solve_level(image)[0] for image in images]
  states, _, _ = run_actions(small, np.array([p + [0] * (120 - len(p)) for p in plans]))
  assert states.solved.any(1).all()


def test_reset_separates_items_and_makes_distractor_keys_useless(levels):
  positions = set()
  for image in np.asarray(jax.vmap(ENV.render)(levels)):
    agent, loose, boxes, colored = parse_board(image)
    assert 2 <= agent[0] <= 11 and 1 <= agent[1] <= 11
    for item in [(loose,), *boxes]:
      positions.add(item[0])
      for cell in colored.keys() - set(item):
        assert min(np.abs(np.subtract(cell, item_cell)).max() for item_cell in item) > 1
    locks = {colored[lock] for _, lock in boxes}
    keys = [colored[loose], *(colored[content] for content, _ in boxes)]
    assert all(keys.count(color) == 1 for color in locks)
  assert positions == {(row, column) for row in range(2, 12) for column in range(2, 10)}


def run_box_scenario(levels, actions, lock_type=1, held=FLOOR):
  """Starts at (1, 2), beside a loose key A at (1, 1), above a box [B, A] at (2, 2)."""
  a, b = FIRST_COLOR, FIRST_COLOR + 1
  state = jax.tree.map(lambda x: x[:1].copy(), levels)
  state.items[0, CELLS[1:-1, 1:-1]], state.locks[:] = FLOOR, 0
  state.items[0, [CELLS[1, 1], CELLS[2, 2], CELLS[2, 3]]] = a, b, a
  state.locks[0, CELLS[2, 3]], state.agent[0], state.held[0] = (
    lock_type,
    CELLS[1, 2],
    held,
  )
  states, rewards, dones = jax.device_get(run_actions(state, np.array([actions])))
  last = jax.tree.map(lambda x: x[0, -1], states)
  position = tuple(np.argwhere(last.agent == CELLS)[0])
  return position, last.held, rewards[0].tolist(), dones[0].tolist()


def test_step_is_blocked_by_walls_locks_and_locked_contents(levels):
  for actions in ([UP], [DOWN], [RIGHT, DOWN, LEFT]):
    position, _, rewards, dones = run_box_scenario(
      levels, actions, held=FIRST_COLOR + 1
    )
    assert (position, any(rewards), any(dones)) == ((1, 2), False, False)


def test_step_opens_a_lock_and_then_collects_its_content(levels):
  actions = [LEFT, RIGHT, RIGHT, DOWN]
  assert run_box_scenario(levels, actions[:1])[:3] == ((1, 1), FIRST_COLOR, [0])
  assert run_box_scenario(levels, actions) == ((2, 3), FLOOR, [0, 0, 0, 1], [False] * 4)
  assert run_box_scenario(levels, [*actions, LEFT])[:2] == ((2, 2), FIRST_COLOR + 1)
  assert run_box_scenario(levels, actions, lock_type=2)[2:] == (
    [0, 0, 0, -1],
    [False] * 3 + [True],
  )


def test_step_is_done_at_max_steps(levels):
  assert run_box_scenario(levels, [UP] * 120)[3].index(True) == 119


@pytest.mark.parametrize(
  ("steps", "item", "lock", "truncated"),
  [
    (118, FLOOR, NO_LOCK, False),
    (119, FLOOR, NO_LOCK, True),
    (119, FIRST_COLOR, SOLUTION, True),
    (119, FIRST_COLOR, DISTRACTOR, False),
    (119, FIRST_COLOR + 1, DISTRACTOR, True),  # The lock stays closed.
    (119, GEM, NO_LOCK, False),
  ],
)
def test_is_truncated_excludes_termination_on_the_last_step(
  levels, steps, item, lock, truncated
):
  state = jax.tree.map(lambda x: x[:1].copy(), levels)
  state.items[0, CELLS[1, 2]], state.locks[0, CELLS[1, 2]] = item, lock
  state.agent[0], state.held[0], state.steps[0] = CELLS[1, 1], FIRST_COLOR, steps
  next_states, _, _ = jax.device_get(run_actions(state, np.array([[RIGHT]])))
  state, next_state = jax.tree.map(np.squeeze, (state, next_states))
  assert ENV.is_truncated(state, next_state) == truncated


def test_observe_returns_the_viewport_and_held_key_channels(levels):
  state = jax.tree.map(lambda x: jax.numpy.asarray(x[0]), levels)._replace(
    agent=CELLS[1, 12]
  )
  board = np.pad(ENV.render(state), ((2, 2), (2, 2), (0, 0)))
  np.testing.assert_array_equal(ENV.observe(state)[..., :3], board[1:6, 12:17])
  assert not ENV.observe(state)[..., 3:].any()
  holding = ENV.observe(state._replace(held=FIRST_COLOR + 1))
  np.testing.assert_allclose(
    holding[..., 3:] - np.array([700, 454, 350]) / 999, 0, atol=2e-3
  )
  assert (state.items == GEM).sum() == 1
  assert (state.items[CELLS[0]] == WALL).all()


def test_step_batch_resets_only_done_envs_with_their_own_keys(levels):
  at_time_limit = np.arange(40) % 3 > 0
  states = jax.tree.map(lambda x: x[:40], levels)._replace(
    steps=np.int32(119 * at_time_limit)
  )
  run = jax.jit(lambda *arguments: step_batch(ENV, *arguments))
  arguments = KEYS[100:140], states, np.zeros(40, int)
  next_states, _, dones = run(*arguments)
  np.testing.assert_array_equal(dones, at_time_limit)
  np.testing.assert_array_equal(next_states.steps, 1 - at_time_limit)
  assert len({board.tobytes() for board in np.asarray(next_states.items)}) == 40
  subset_states, _, _ = run(*jax.tree.map(lambda x: x[-3:], arguments))
  np.testing.assert_array_equal(subset_states.items, next_states.items[-3:])


def test_boxworld_rejects_too_many_boxes():
  with pytest.raises(ValueError, match="maximum is 11"):
    BoxWorld(max_distractors=9)

"""The actor-critic in T-mazes of many lengths, scored by the longest that it solves."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from rmc_jax.envs.t_maze import MAX_LENGTH, State, TMaze
from rmc_jax.errors import UsageError
from rmc_jax.tasks.rl.episodes import score_episodes
from rmc_jax.tasks.rl.task import ActorCritic
from rmc_jax.tasks.splits import GeneratedSplits
from rmc_jax.train.task import Evaluator, Loss
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_size

_SOLVED_FRACTION = 0.95


@dataclasses.dataclass(frozen=True, kw_only=True)
class _VariableTMaze(TMaze):
  """A T-maze whose `choose_length` gives each episode's length, from a PRNG key."""

  choose_length: Callable[[jax.Array], ArrayLike]

  def reset(self, key: jax.Array) -> State:
    length_key, key = jax.random.split(key)
    return self.reset_with_length(key, self.choose_length(length_key))


def sample_length(key: jax.Array, min_length: int, max_length: int) -> jax.Array:
  """Samples a length n with a probability proportional to 1 / (n (n + 1)).

  Each doubling of the length then gets about the same number of environment steps.
  """
  inverse = jax.random.uniform(key, minval=1 / (max_length + 1), maxval=1 / min_length)
  return (1 / inverse).astype(int).clip(min_length, max_length)


class TMazeTask(ActorCritic):
  """The T-maze, configured by experiments/configs/t_maze.py."""

  name = "t_maze"
  score = "longest_corridor"

  def __init__(self, config: ConfigDict) -> None:
    practice, corridors = config.practice, config.data.corridors
    check_size("env.length", config.env.length, 1, MAX_LENGTH)
    check_size("practice.min_length", practice.min_length, 1, MAX_LENGTH)
    check_size(
      "practice.max_length", practice.max_length, practice.min_length, MAX_LENGTH
    )
    if not isinstance(corridors, tuple) or not corridors:
      raise UsageError(f"data.corridors must be a tuple of lengths, got {corridors!r}")
    for length in corridors:
      check_size("each of data.corridors", length, 1, MAX_LENGTH)
    self._corridors = sorted(set(corridors))
    choose_length = functools.partial(sample_length, **practice)
    super().__init__(
      config, TMaze(**config.env), _VariableTMaze(choose_length=choose_length)
    )
    self._splits = GeneratedSplits(config.data, self._score_corridor)

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Evaluates `data.corridors` in ascending order, up to the first unsolved one.

    A corridor is solved if at least 95% of its episodes reach the goal.
    """
    longest_corridor, solved_fractions = 0, []
    for length in self._corridors:
      loss = self._splits.sum_losses((params, np.int32(length)), split, evaluator)
      solved_fractions.append(loss.metrics["solved"].value)
      if solved_fractions[-1] < _SOLVED_FRACTION:
        break
      longest_corridor = length
    return {
      "longest_corridor": longest_corridor,
      "corridors": self._corridors[: len(solved_fractions)],
      "solved_by_corridor": solved_fractions,
    }

  def _score_corridor(
    self, params_and_length: PyTree, keys: jax.Array, valid_mask: jax.Array
  ) -> Loss:
    params, length = params_and_length  # Traced, so that all lengths share a program.
    env = _VariableTMaze(choose_length=lambda _: length)
    actor = dataclasses.replace(self._eval_actor, env=env)
    return score_episodes(actor, params, keys, valid_mask)

"""An adaptive curriculum, whose stage rises or falls with the training accuracy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rmc_jax.runs.metrics import STAGE
from rmc_jax.validation import check_size


class Level(NamedTuple):
  """A curriculum's state, which a task checkpoints in `Stream.shared`.

  Attributes:
    stage: the index of the current stage.
    steps: the number of updates in that stage.
    accuracy: the sum of their accuracies in the current window.
  """

  stage: jax.Array
  steps: jax.Array
  accuracy: jax.Array


@dataclasses.dataclass(frozen=True)
class Curriculum:
  """Changes the stage according to the mean accuracy over a window of updates.

  The stage advances when the accuracy exceeds its threshold. After `patience` updates
  it also advances above its floor, so that no run stalls just below a threshold, and
  otherwise reverts to the previous stage.

  Attributes:
    thresholds: the accuracy that ends each stage, except the last.
    floors: an accuracy above chance, for each stage.
    window: the number of updates in a window.
    patience: the number of updates in a stage after which its floor applies.
  """

  thresholds: tuple[float, ...]
  floors: tuple[float, ...]
  window: int
  patience: int

  def __post_init__(self) -> None:
    check_size("curriculum.window", self.window)
    check_size("curriculum.patience", self.patience)

  def get_metrics(self, level: Level) -> dict[str, jax.Array]:
    """Returns the stage for logging, if there are several."""
    return {STAGE: level.stage} if self.thresholds else {}

  def make_initial_level(self) -> Level:
    return Level(jnp.int32(0), jnp.int32(0), jnp.float32(0))

  def advance(self, level: Level, accuracy: ArrayLike) -> Level:
    """Returns the level after an update with this training `accuracy`."""
    steps, total = level.steps + 1, level.accuracy + jnp.float32(accuracy)
    mean, is_window_end = total / self.window, steps % self.window == 0
    passed = mean > jnp.array([*self.thresholds, jnp.inf])[level.stage]
    timeout_direction = jnp.where(mean > jnp.array(self.floors)[level.stage], 1, -1)
    stage_change = (
      jnp.where(passed, 1, timeout_direction * (steps >= self.patience)) * is_window_end
    )
    stage = jnp.clip(level.stage + stage_change, 0, len(self.thresholds))
    return Level(
      stage,
      jnp.where(stage == level.stage, steps, 0),
      jnp.where(is_window_end, 0, total),
    )

"""The actor-critic on the paper's environments, configured by `config.env`."""

from ml_collections import ConfigDict

from rmc_jax.envs import BoxWorld, MiniPacman
from rmc_jax.tasks.rl.practice import make_practice_env
from rmc_jax.tasks.rl.task import ActorCritic


class MiniPacmanTask(ActorCritic):
  """Mini Pacman, configured by experiments/configs/mini_pacman.py."""

  name = "mini_pacman"

  def __init__(self, config: ConfigDict) -> None:
    super().__init__(config, MiniPacman(config.view, **config.env))
    self._many_rows = config.view == "full" and not config.model.encoder.features

  def cpu_tile(self) -> int:
    """A few environments fill the cache when each cell of the maze is an input row."""
    return 4 if self._many_rows else super().cpu_tile()


class BoxWorldTask(ActorCritic):
  """Viewport BoxWorld, configured by experiments/configs/boxworld.py."""

  name = "boxworld"
  percent_metric = "solved"

  def __init__(self, config: ConfigDict) -> None:
    env = BoxWorld(**config.env)
    super().__init__(config, env, make_practice_env(env, **config.practice))

  def cpu_tile(self) -> int:
    """Small enough to split a batch of 64 over two CPU cores, which is faster."""
    return min(64, super().cpu_tile())

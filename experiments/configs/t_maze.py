"""The T-maze (Bakker 2001).

The first observation alone tells which arm at the end of a corridor has the goal. The
score is the longest of data.corridors in which 95% of episodes reach the goal.

Presets:
  laptop  Corridors of up to 100,000 steps, in a few minutes on one CPU core.
  smoke   Corridors of up to 10 steps: checks the installation in under a minute.
"""

from ml_collections import ConfigDict

from rmc_jax.config import schedule, with_preset
from rmc_jax.tasks.rl import rl_config

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": schedule(2000, warmup=30, constant=970)
  | {
    "eval_every": 500,
    # Far from the junction the discounted reward is negligible, so a constant entropy
    # bonus would turn the policy into a random walk.
    "learner.entropy_decay_steps": 1000,
  },
  "smoke": schedule(300, warmup=30, constant=170)
  | {
    "log_every": 50,
    "eval_every": 150,
    "data.corridors": (3, 10),
    "env.length": 10,
    "practice.max_length": 10,
  },
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = rl_config()
  config.data.update(valid_examples=20, test_examples=100)  # For each corridor.
  config.data.max_episode_steps = 0  # The environment has a time limit.
  config.data.corridors = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)
  config.env = ConfigDict({"length": 20})  # For `rmc sample` and the report.
  config.practice = ConfigDict({"min_length": 1, "max_length": 10_000})  # In training.
  return with_preset(config, _PRESETS, preset)

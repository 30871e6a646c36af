"""Viewport BoxWorld (Santoro et al. 2018, appendix A.3).

The agent observes the 5x5 cells around it. It must collect a key and open boxes in the
right order to reach the gem. Opening a distractor box ends the episode.

Presets:
  laptop  Two boxes on the path and one distractor, for two CPU cores. Training also
          samples easier levels.
  smoke   One box: checks the installation in under a minute.
  paper   The paper's hyperparameters, for accelerators: a billion environment steps.
"""

import dataclasses

from ml_collections import ConfigDict

from experiments.configs import rl
from rmc_jax.config import schedule, with_preset
from rmc_jax.envs import BoxWorld
from rmc_jax.tasks.rl import rl_config


def _make_box_counts(path: int, distractors: int) -> dict[str, object]:
  counts = {"path": path, "distractors": distractors}
  return {
    f"env.{end}_{name}": n for name, n in counts.items() for end in ("min", "max")
  }


_LAPTOP = rl.LAPTOP | {
  "batch_size": 64,
  "eval_every": 2000,
  "data.valid_examples": 512,
  "practice.min_side": 5,
  "practice.fewer_boxes": 0.2,
  "practice.hue_bias": 1.3,
  "learner.unroll": 40,
  "learner.discount": 0.985,
  "learner.reward_scale": 0.3,
  "learner.entropy_cost": 0.003,
  "model.encoder.convolutions": ((12, 2, 1),),
  "model.encoder.features": 128,
  "model.rmc.output_gate": True,
  "model.readout.layers": 2,
  "model.lstm.features": 56,
  "model.convlstm.features": 22,
  "model.memoryless.features": 162,
}

_PRESETS: dict[str, dict[str, object]] = {
  "laptop": _LAPTOP
  | _make_box_counts(2, 1)
  | schedule(50_000, warmup=100, constant=9900),
  "smoke": _LAPTOP | _make_box_counts(1, 0) | rl.SMOKE,
  "paper": rl.PAPER | {"model.encoder.convolutions": ((12, 2, 1), (24, 2, 1))},
}


def get_config(preset: str = "laptop") -> ConfigDict:
  config = rl_config("paper")
  config.env = ConfigDict(dataclasses.asdict(BoxWorld()))
  # Easier levels, for training only. These defaults disable them.
  config.practice = ConfigDict({"min_side": 12, "fewer_boxes": 0.0, "hue_bias": 0.0})
  return with_preset(config, _PRESETS, preset)

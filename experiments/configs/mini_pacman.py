"""Mini Pacman (Santoro et al. 2018, section 4.2).

--config.view=viewport, the default, shows the agent the 5x5 cells around it, and
--config.view=full the full maze.

Presets:
  laptop  SOAP, for two CPU cores. The model and the schedule depend on the view.
  smoke   Checks the installation in under a minute.
  paper   The paper's learner, for accelerators. It reports 677 with the viewport and
          1159 with the full view, but gives no network; this one is BoxWorld's core.
"""

from ml_collections import ConfigDict

from experiments.configs import rl
from rmc_jax.config import schedule, with_preset
from rmc_jax.tasks.rl import rl_config

_VIEWPORT = schedule(4500, warmup=100, constant=2300) | {
  "optimizer.learning_rate": 3e-3,
  "model.rmc.output_gate": True,
}

# Attention over the maze's cells locates the agent, so that the policy generalizes
# across positions.
_FULL = schedule(8000, warmup=100, constant=5400) | {
  "batch_size": 32,
  "model.encoder.convolutions": ((24, 5, 1),),
  "model.encoder.features": 0,
  "model.rmc.head_size": 16,
  "model.rmc.key_size": 8,
  "model.rmc.pool_gate_inputs": True,
}


def _make_presets(view: str) -> dict[str, dict[str, object]]:
  laptop = rl.LAPTOP | {
    "learner.reward_scale": 0.2,
    "model.encoder.features": 128,
    "model.lstm.features": 64,
    "model.memoryless.features": 228,
  }
  convolutions = (16, 3, 1), (16, 3, 2 if view == "full" else 1)
  return {
    "laptop": laptop | (_FULL if view == "full" else _VIEWPORT),
    "smoke": laptop | rl.SMOKE | {"env.max_steps": 300},
    "paper": rl.PAPER
    | {"model.encoder.convolutions": convolutions, "model.encoder.features": 256},
  }


def get_config(preset: str = "laptop", view: str = "viewport") -> ConfigDict:
  config = rl_config("paper")
  config.view = view
  config.env = ConfigDict({"max_steps": 3000})
  return with_preset(config, _make_presets(view), preset)

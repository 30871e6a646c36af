"""The hyperparameters that the reinforcement learning experiments share."""

from rmc_jax.config import schedule

_PAPER_BATCH = 32 * 40  # Steps of the environment in one update.

LAPTOP: dict[str, object] = {
  "batch_size": 128,
  "eval_every": 1000,
  "learner.unroll": 20,
  "learner.entropy_cost": 0.01,
  "optimizer.name": "soap",
  "optimizer.learning_rate": 2e-3,
  "optimizer.final_scale": 0.0,
  "optimizer.b2": 0.99,
  "optimizer.weight_decay": 0.01,
  "optimizer.clip_norm": 1.0,
  "model.rmc.mem_slots": 1,
  "model.rmc.num_heads": 2,
  "model.rmc.head_size": 32,
  "model.rmc.key_size": 16,
  "model.rmc.gate_style": "unit",
  "model.readout.width": 128,
  "model.readout.layers": 1,
}

SMOKE: dict[str, object] = schedule(200, warmup=20, constant=100) | {
  "batch_size": 64,
  "log_every": 20,
  "eval_every": 100,
}

PAPER: dict[str, object] = schedule(10**9 // _PAPER_BATCH, warmup=0) | {
  "eval_every": 10_000,
  "checkpoint_every": 10_000,
  "optimizer.name": "rmsprop",
  "optimizer.learning_rate": 2e-4,
  "optimizer.final_scale": 0.0,
  "optimizer.b2": 0.99,
  # IMPALA's 0.1 is for the gradient of a sum, and the trainer's is that of a mean.
  "optimizer.eps": 0.1 / _PAPER_BATCH**2,
}

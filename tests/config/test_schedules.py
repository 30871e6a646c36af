"""How the learning rate schedule follows `num_steps`."""

import copy
import json

import numpy as np
import pytest

import rmc_jax as rmc
from experiments.configs import lm_wikitext103, nth_farthest
from rmc_jax.config import with_preset
from rmc_jax.config.schedules import derive_schedule
from rmc_jax.config.sources import resolve_config
from rmc_jax.errors import Interrupted, UsageError
from rmc_jax.train import cli, schedule
from rmc_jax.train.optimizers import Optimizer
from tests import toy
from tests.training import assert_identical, make_signaling_task, read_log


def get_config(preset="laptop"):
  changes = schedule(100, warmup=2, constant=0) | {"log_every": 1}
  changes |= {"optimizer.learning_rate": 0.01, "optimizer.final_scale": 0.0}
  return with_preset(toy.get_config(), {preset: changes}, preset)


def derive_lengths(flags, get_preset=nth_farthest.get_config):
  config, _ = resolve_config("laptop", [f"--config.{f}" for f in flags], get_preset)
  values = config.optimizer.to_dict() | derive_schedule(config)
  return tuple(values[f"{name}_steps"] for name in ("warmup", "constant", "decay"))


@pytest.mark.parametrize("module", [nth_farthest, lm_wikitext103])
@pytest.mark.parametrize("num_steps", [1, 7, 300, 10**6])
def test_derive_schedule_ends_the_decay_at_num_steps(module, num_steps):
  lengths = derive_lengths([f"num_steps={num_steps}"], module.get_config)
  assert sum(lengths) == num_steps
  assert lengths[0] <= num_steps / 10
  assert lengths[2] >= num_steps / 4


@pytest.mark.parametrize(
  ("flags", "expected"),
  [
    ([], (2, 0, 98)),
    (["num_steps=10"], (1, 0, 9)),
    (["num_steps=10", "optimizer.warmup_steps=2"], (2, 0, 8)),  # The preset's value.
    (["num_steps=50", "optimizer.decay_steps=8"], (2, 40, 8)),
    (["num_steps=50", "optimizer.decay_steps=0"], (2, 48, 0)),
    (["num_steps=50", "optimizer.constant_steps=30"], (2, 30, 18)),
  ],
)
def test_derive_schedule_keeps_the_keys_that_the_user_sets(flags, expected):
  assert derive_lengths(flags, get_config) == expected


def test_derive_schedule_follows_num_steps_in_a_deep_copy():
  config = copy.deepcopy(get_config())
  config.num_steps = 200
  assert derive_schedule(config)["decay_steps"] == 198


def test_derive_schedule_keeps_the_stored_schedule_of_a_resumed_run():
  config = get_config()
  stored = config.to_dict() | {"num_steps": 10}  # Ends before its decay does.
  config.num_steps = 10
  assert derive_schedule(config, stored, 5)["decay_steps"] == 98


def test_derive_schedule_decays_by_a_lowered_num_steps_when_resuming():
  config = get_config()
  stored = config.to_dict()
  config.num_steps = 40
  old, new = (
    np.array(
      Optimizer(**stored["optimizer"] | changes).get_learning_rate(np.arange(41))
    )
    for changes in ({}, derive_schedule(config, stored, 20))
  )
  np.testing.assert_array_equal(new[:20], old[:20])
  assert new[39] > new[40] == 0


def train(workdir, num_steps, task=toy.Toy, **optimizer):
  config = get_config()
  config.num_steps = num_steps
  config.optimizer.update(optimizer)
  return rmc.train.run(task(config), config, workdir)


def test_extended_run_warms_up_and_decays_again_and_replays(tmp_path):
  run = tmp_path / "run"
  train(run, 10)
  with pytest.raises(UsageError, match="decay_steps: stored=9, requested=5"):
    train(run, 30, decay_steps=5)
  with pytest.raises(Interrupted):
    train(run, 30, make_signaling_task("feed", lambda step, *_: step == 15))
  train(run, 30)
  first, second = [1, *np.arange(9, 0, -1) / 9], [0.5, 1, *np.arange(18, 0, -1) / 18]
  rates = [row["learning_rate"] for row in read_log(run)]
  np.testing.assert_allclose(rates, 0.01 * np.array(first + second), rtol=1e-5)
  optimizer = json.loads((run / "config.json").read_text())["config"]["optimizer"]
  assert optimizer["restarts"] == [[10, 2, 0, 18]]
  flags = f"--config={run}/config.json", f"--workdir={tmp_path}/replay"
  cli.main("toy", toy.Toy, get_config, flags)
  assert_identical(tmp_path / "replay", run)

"""Updates do not depend on sharding or on gradient accumulation."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from experiments.configs import nth_farthest
from rmc_jax.errors import UsageError
from rmc_jax.tasks import NthFarthest
from rmc_jax.train.dry_run import dry_run
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.update import Updater
from tests.tasks.tiny import language_task
from tests.toy import Toy, get_config
from tests.training import train


def make_strategy(devices, **options):
  return ShardingStrategy(Mesh(np.array(jax.devices()[:devices]), ("data",)), **options)


def make_toy_task():
  config = get_config(steps_per_dispatch=4, log_every=4)
  return Toy(config), config


def make_ranking_task():
  config = nth_farthest.get_config("smoke")
  config.update(batch_size=16, steps_per_dispatch=4)
  config.model.rmc.dropout_rate = 0.2
  return NthFarthest(config), config


def make_language_task():
  return language_task(batch_size=16, steps_per_dispatch=4, optimizer__name="soap")


def make_sampled_softmax_task():
  return language_task(batch_size=16, steps_per_dispatch=4, model__softmax_words=5)


def run_updates(task, config, strategy):
  updater = Updater(task, config, strategy)
  first = updater.init()
  state, _ = updater.dispatch(
    first, updater.get_host_data(0, 4), updater.seed, np.int32(4)
  )
  assert all(leaf.is_deleted() for leaf in jax.tree.leaves(first.params))  # Donated.
  return state


@pytest.mark.parametrize(
  "make_task",
  [make_toy_task, make_ranking_task, make_language_task, make_sampled_softmax_task],
)
def test_updater_gives_the_same_losses_under_every_strategy(make_task):
  unsharded = run_updates(*make_task(), make_strategy(1))
  sharded = run_updates(
    *make_task(), make_strategy(4, accumulate=2, tile=1, shard_params=True)
  )
  for name, mean in unsharded.means.items():
    np.testing.assert_allclose(sharded.means[name], mean, rtol=2e-5)
  for a, b in zip(
    *(jax.tree.leaves(s.stream.per_example) for s in (sharded, unsharded)), strict=True
  ):
    assert len(a.addressable_shards[0].data) == len(b) // 4
    np.testing.assert_allclose(a, b, atol=1e-3)


def test_shard_params_shards_large_parameters_and_optimizer_state():
  state = run_updates(*make_toy_task(), make_strategy(4, shard_params=True))
  for tree in (state.params, state.optimizer[1].mu, state.optimizer[1].nu):
    assert tree["hidden"].addressable_shards[0].data.shape == (8, 128)
    assert tree["out"].addressable_shards[0].data.shape == (512,)


@pytest.mark.parametrize(
  ("size", "accumulate", "tile", "expected"),
  [
    (64, 1, None, 64),
    (64, 4, None, 16),
    (64, 4, 32, 16),
    (100, 1, 22, 20),
    (31, 1, 20, 31),
  ],
)
def test_sum_examples_selects_the_microbatch_size(size, accumulate, tile, expected):
  function = make_strategy(1, accumulate=accumulate, tile=tile).sum_examples(
    lambda _, x: (x.sum(), 0 * x + len(x))
  )
  total, sizes = jax.jit(function)(None, np.arange(size))
  assert total == size * (size - 1) // 2
  assert sizes.tolist() == [expected] * size


def test_run_rejects_an_indivisible_batch_size_before_writing(tmp_path):
  with pytest.raises(UsageError, match=r"batch_size=30 .* 4 device.* is 32"):
    train(tmp_path / "run", batch_size=30)
  assert not (tmp_path / "run").exists()


def test_dry_run_counts_bytes_per_device():
  config = get_config(batch_size=128, sharding__shard_params=True)
  text = dry_run(Toy(config), config, 64, "cuda")
  assert "parameters: 4,608" in text
  assert f"parameters {4 * (8 * 8 + 512):,}" in text
  assert "(8, 8)" in text


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_dry_run_lowers_the_paper_preset_for_a_pod(platform):
  config = nth_farthest.get_config("paper")
  assert f"64 {platform}" in dry_run(NthFarthest(config), config, 64, platform)

import itertools

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from experiments.configs.line_farthest import get_config
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks import LineFarthest
from rmc_jax.train.health import SlotCollapseMonitor


@pytest.fixture(scope="module")
def examples():
  keys = jax.random.split(jax.random.key(0), 20_000)
  return jax.device_get(jax.jit(jax.vmap(LineFarthest(get_config()).draw))(keys))


def decode_positions(inputs):
  return np.rint((inputs[..., 0] + 1) * 15.5).astype(int)


def test_draw_targets_match_a_brute_force_solver(examples):
  for x, target in zip(examples.inputs[:2000], examples.target, strict=False):
    *points, origin = decode_positions(x)
    assert not x[:6, 7:].any()
    assert not x[6, 1:7].any()
    assert x[6, 10] == 1
    distances = {x[i, 1:7].argmax(): abs(p - origin) for i, p in enumerate(points)}
    assert len(set(distances.values())) == 6
    assert sorted(distances, key=distances.get)[::-1][x[6, 7:10].argmax()] == target


def test_draw_is_uniform_over_questions_without_a_tie(examples):
  # Six distinct distances, each on one side of the target or on either.
  configuration_counts = []
  for origin in range(32):
    both = min(origin, 31 - origin)
    choices = [2] * both + [1] * (32 - 2 * both)
    configuration_counts.append(np.poly(-np.array(choices))[6])
  actual = np.bincount(decode_positions(examples.inputs)[:, 6]) / 20_000
  np.testing.assert_allclose(
    actual, np.divide(configuration_counts, sum(configuration_counts)), atol=0.005
  )
  np.testing.assert_allclose(np.bincount(examples.target) / 20_000, 1 / 6, atol=0.01)
  np.testing.assert_allclose(np.bincount(examples.rank) / 20_000, 1 / 3, atol=0.01)


@pytest.mark.parametrize(("preset", "warning_count"), [("laptop", 0), ("minimal", 1)])
def test_run_logs_slot_health_and_reports_a_collapse_once(
  tmp_path, messages, preset, warning_count
):
  config = get_config(preset)
  config.update(num_steps=3, log_every=1, batch_size=8)
  config.data.update(valid_examples=8, test_examples=8)
  config.model.rmc.update(num_blocks=3)  # More attention, so more averaging.
  config.optimizer.name = "adamw"
  rmc.train.run(LineFarthest(config), config, tmp_path)
  assert sum("become identical" in message for message in messages) == warning_count
  for row in RunDir(tmp_path).read_metrics():
    assert (row["slot_similarity"] > 0.999) == bool(warning_count)
    assert ("gate_saturation" in row) != bool(warning_count)
    assert 0 < row["input_attention"] < 1
    assert 0 < row["attention_entropy"] < 1


def test_slot_collapse_monitor_reports_a_recovery(messages):
  monitor = SlotCollapseMonitor()
  for step, value in zip(itertools.count(), [0.5, 1, 0.995, 1, 0.9, 0.9, 1]):
    monitor.update(step, {"slot_similarity": value})
  assert [message.split()[2] for message in messages] == ["1", "4", "6"]
  assert "differ again" in messages[1]

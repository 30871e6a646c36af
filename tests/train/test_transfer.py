"""Fine-tuning with `init_from`."""

import json
import shutil

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.config.records import to_stored_config
from rmc_jax.data import Corpus, Vocabulary
from rmc_jax.errors import Interrupted, UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.weights import WEIGHTS, write_weights
from rmc_jax.tasks import LanguageModelling
from rmc_jax.train import cli
from rmc_jax.train.protocols import AxisLabels
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.transfer import transfer_params
from tests.toy import Toy, get_config
from tests.training import ROOT, assert_identical, make_signaling_task, train

FIXTURES = ROOT / "tests/fixtures/format-1"


def transfer(source, task, params):
  sharding = ShardingStrategy.on_all_devices(None).replicated()
  params = jax.device_put(params, sharding)
  return jax.device_get(transfer_params(str(source), task, params, sharding))


def write_export(directory, params):
  shutil.copy(FIXTURES / "export/config.json", directory)
  write_weights(directory / WEIGHTS, params, 1)


def test_init_from_starts_at_the_source_and_resumes_exactly_without_it(tmp_path):
  source, flag = tmp_path / "source", f"--init_from={tmp_path}/source"
  train(source, num_steps=5)
  expected = rmc.load(source, Toy(get_config())).params
  changes = {"seed": 1, "num_steps": 4, "init_from": str(source)}
  train(tmp_path / "uninterrupted", **changes)
  task = make_signaling_task("feed", lambda step, *_: step == 1)
  with pytest.raises(Interrupted):
    train(tmp_path / "run", task, **changes)
  actual = rmc.load(tmp_path / "run", Toy(get_config()), step=0).params
  jax.tree.map(np.testing.assert_array_equal, actual, expected)

  shutil.rmtree(source)
  shutil.rmtree(tmp_path / "run/checkpoints/2")  # As after SIGKILL.
  flags = "--config.seed=1", "--config.num_steps=4", f"--workdir={tmp_path}/run"
  cli.main("toy", Toy, get_config, [*flags, flag])
  assert_identical(tmp_path / "run", tmp_path / "uninterrupted")
  with pytest.raises(UsageError, match="init_from: stored="):
    train(tmp_path / "run", **changes | {"init_from": "other"})


@pytest.mark.parametrize(
  ("source", "message"),
  [("exprot", "no config.json .*did you mean"), ("export", "no parameter of")],
)
def test_init_from_rejects_an_invalid_source_before_writing(tmp_path, source, message):
  with pytest.raises(UsageError, match=f"init_from: .*{message}"):
    train(tmp_path, init_from=str(FIXTURES / source))
  assert not any(tmp_path.iterdir())


def test_init_from_names_a_pretrained_model_from_any_directory():
  name = "pretrained:nth_farthest"
  model = rmc.load(name)
  actual = transfer(name, model.task, jax.tree.map(np.zeros_like, model.params))
  jax.tree.map(np.testing.assert_array_equal, actual, model.params)
  assert to_stored_config(get_config(init_from=name))["init_from"] == name


def test_transfer_params_matches_a_language_models_words(messages):
  old = rmc.load(FIXTURES / "language")
  words = ["unseen", *old.task.vocabulary.words[::-1]]
  corpus = Corpus(Vocabulary(words, [1] * len(words)), {}, {})
  task = LanguageModelling(old.config, lambda: corpus)
  shapes, _ = jax.eval_shape(lambda: task.init(jax.random.key(0), 1))
  params = jax.tree.map(lambda leaf: np.full(leaf.shape, 7, leaf.dtype), shapes)
  params = transfer(FIXTURES / "language", task, params)
  for name in ("embedding", "bias"):
    np.testing.assert_array_equal(params[name][:0:-1], old.params[name])
    np.testing.assert_array_equal(params[name][0], 7)
  jax.tree.map(np.testing.assert_array_equal, params["core"], old.params["core"])
  assert f"embedding ({len(words) - 1} of {len(words)})" in "".join(messages)


@pytest.mark.parametrize("slot_count", [2, 5])
def test_transfer_params_copies_the_core_across_slot_counts(
  tmp_path, messages, slot_count
):
  def make_params(slot_count, seed):
    config = rmc.RMCConfig.enhanced(
      mem_slots=slot_count, num_heads=1, head_size=4, learn_initial_memory=True
    )
    core = jax.eval_shape(lambda: rmc.init_params(jax.random.key(0), config, (3,)))
    rng, shapes = np.random.default_rng(seed), {"core": core}
    shapes["out"] = jax.ShapeDtypeStruct((4 * slot_count,), np.float32)
    return jax.tree.map(lambda leaf: rng.random(leaf.shape, np.float32), shapes)

  source, initial = make_params(3, 0), make_params(slot_count, 1)
  write_export(tmp_path, source)
  params = transfer(tmp_path, Toy(get_config()), initial)
  for layer, name in (("slots", "embedding"), ("initial", "memory")):
    old, new = source["core"][layer][name], initial["core"][layer][name]
    source["core"][layer][name] = np.concatenate([old[:slot_count], new[3:]])
  jax.tree.map(np.testing.assert_array_equal, params, source | {"out": initial["out"]})
  assert "  newly initialized: out" in messages


def test_transfer_params_matches_classes_by_label_or_warns(tmp_path, messages):
  class Unlabeled(Toy):
    def files(self):
      return {"classes.json": '["c", "a"]'}

  class Labeled(Unlabeled):
    def get_axis_labels(self, workdir):
      text = (workdir / "classes.json").read_text() if workdir else '["c", "a"]'
      return {"kernel": AxisLabels(-1, json.loads(text))}

  write_export(tmp_path, {"kernel": np.float32([[1, 2]]), "bias": np.float32(3)})
  initial = {"kernel": np.float32([[0, 0]]), "bias": np.float32(0)}
  assert transfer(tmp_path, Labeled(None), initial)["kernel"].tolist() == [[0, 0]]
  RunDir(tmp_path).write("classes.json", '["a", "b"]')
  assert transfer(tmp_path, Labeled(None), initial)["kernel"].tolist() == [[0, 1]]
  assert "by index" not in "".join(messages)
  assert transfer(tmp_path, Unlabeled(None), initial)["kernel"].tolist() == [[1, 2]]
  assert "by index" in "".join(messages)

"""ONNX models agree with ours under ONNX Runtime, at sizes that export did not try."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.__main__ import main
from rmc_jax.cells.registry import CELLS
from rmc_jax.errors import UsageError
from rmc_jax.export import export
from rmc_jax.tasks.sequences import Sequences, sequences_config
from rmc_jax.tasks.sequences.schema import Column, Schema
from rmc_jax.trained import TrainedModel
from tests.export.tree_task import (
  TreeTask,
  make_tree_model,
  sample_padded,
  sample_params,
)
from tests.reference import assert_close
from tests.training import ROOT

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow

SCHEMA = Schema(
  [Column("pressure", 1000.0, 20.0, True), Column("site", categories=["a", "b"])],
  Column("weather", categories=["rain", "sól"]),
  "sequence",
  window=4,
)


def open_session(file):
  onnx.checker.check_model(file, full_check=True)
  return onnxruntime.InferenceSession(file)


def run_session(session, inputs):
  names = [output.name for output in session.get_outputs()]
  return dict(zip(names, session.run(names, inputs), strict=True))


@pytest.mark.parametrize("core", [name for name in CELLS if name != "memoryless"])
def test_sequences_model_matches_with_each_cell(tmp_path, core):
  config = sequences_config()
  config.num_steps, config.model.core = 1, core
  config.model.dnc.update(memory_rows=4, memory_width=4, controller_layers=1)
  config.model.transformer.update(cache_size=3, num_layers=1)
  task = Sequences(config, schema=SCHEMA)
  model = TrainedModel(task, sample_params(task.init_params), config, 7, {})
  export(model, tmp_path, format="onnx")

  rng = np.random.default_rng(0)
  # Category 2 is unknown.
  columns = rng.normal(1000, 20, (2, 9)), rng.integers(3, size=(2, 9))
  inputs = np.stack(columns, -1, dtype=np.float32)
  inputs[0, 2], inputs[1, 3, 0] = np.nan, np.inf
  expected = np.asarray(model.predict(inputs))
  session = open_session(tmp_path / "predict.onnx")
  assert_close(run_session(session, {"inputs": inputs}), {"outputs": expected}, 1e-4)
  metadata = session.get_modelmeta().custom_metadata_map
  assert json.loads(metadata["labels"]) == ["rain", "sól"]
  assert json.loads(metadata["schema.json"])["inputs"][0]["name"] == "pressure"

  session = open_session(tmp_path / "predict_step.onnx")
  state = np.load(tmp_path / "first_state.npy").repeat(2, 0)
  for index in range(9):
    results = run_session(session, {"state": state, "inputs": inputs[:, index]})
    state = results["next_state"]
    assert_close(results["outputs"], expected[:, index], 1e-4)


@pytest.mark.parametrize(
  "column", [Column("x", 3.0, 2.0), Column("c", categories=[1, 2])]
)
def test_regression_on_one_kind_of_column_matches(tmp_path, column):
  config = sequences_config()
  config.num_steps, config.model.core = 1, "memoryless"
  task = Sequences(config, schema=Schema([column], Column("y", 5.0, 2.0), "step", 4))
  model = TrainedModel(task, sample_params(task.init_params), config, 0, {})
  export(model, tmp_path, format="onnx")
  inputs = np.float32([[[0], [1], [np.nan]]])
  session = open_session(tmp_path / "predict.onnx")
  outputs = run_session(session, {"inputs": inputs})["outputs"]
  assert_close(outputs, model.predict(inputs), 1e-4)
  assert "labels" not in session.get_modelmeta().custom_metadata_map


def test_tutorial_samples_write_a_table_and_run_its_model(tmp_path, monkeypatch):
  page = (ROOT / "docs/tutorial.md").read_text("utf-8")
  write_table, run_model = re.findall(r"```python.*?\n(.*?)```", page, re.DOTALL)
  monkeypatch.chdir(tmp_path)
  exec(write_table, {})
  config = sequences_config()
  config.data.update(dict(re.findall(r"--config\.data\.(\w+)=(\S+)", page)))
  config.model.core = "memoryless"  # The fastest to convert.
  task = Sequences(config)
  model = TrainedModel(task, sample_params(task.init_params), config, 0, {})
  export(model, "model", format="onnx")
  exec(run_model, names := {})
  assert_close(names["logits"], model.predict(names["readings"]), 1e-4)
  assert names["fault"] in ("bearing", "cooling")


def test_export_command_converts_the_pretrained_paper_core(tmp_path):
  main(["export", "pretrained:nth_farthest", "--format=onnx", f"--output={tmp_path}"])
  model = rmc.load(tmp_path)
  keys = jax.random.split(jax.random.key(0), 4)
  inputs = np.asarray(jax.jit(jax.vmap(model.task.draw))(keys).inputs)
  session = open_session(tmp_path / "predict.onnx")
  assert session.get_inputs()[0].shape == ["batch", 8, 40]
  outputs = run_session(session, {"inputs": inputs})["outputs"]
  assert_close(outputs, model.predict(inputs), 1e-4)


def test_trees_become_named_inputs_and_outputs(tmp_path):
  model, inputs = make_tree_model(), sample_padded()
  export(model, tmp_path, format="onnx")
  expected = {f"outputs.{name}": x for name, x in model.predict(inputs).items()}
  arrays = {"inputs.values": inputs.values, "inputs.lengths": inputs.lengths}
  outputs = run_session(open_session(tmp_path / "predict.onnx"), arrays)
  assert_close(outputs, expected, 1e-4)

  arrays = {**np.load(tmp_path / "first_state.npz"), "inputs": inputs.values[:1, 0]}
  outputs = run_session(open_session(tmp_path / "predict_step.onnx"), arrays)
  assert list(outputs) == ["next_state.count", "next_state.memory", "outputs"]
  assert outputs["next_state.count"].tolist() == [1]


def make_function_model(function):
  class FunctionTask:
    name, files, input_shape = "function", dict, TreeTask.input_shape

    def predict(self, params, inputs):
      return function(inputs.values)

  return make_tree_model(FunctionTask)


def test_loops_and_decomposed_primitives_match_jax(tmp_path):
  def function(x):
    x = jax.lax.fori_loop(0, 3, lambda index, x: jnp.tanh(x) + index, x)
    sums = jax.lax.scan(
      lambda c, x: (c + x, c), x[:, 0], x.swapaxes(0, 1), reverse=True
    )
    x = jnp.stack(jnp.unstack(sums[1], axis=0)[1:], 2)
    return jnp.pad(jnp.tile(x, (1, 2, 1)), ((0, 0), (1, 0), (0, 2)), constant_values=3)

  export(make_function_model(function), tmp_path, 6, format="onnx")
  inputs = sample_padded()
  arrays = {"inputs.values": inputs.values, "inputs.lengths": inputs.lengths}
  outputs = run_session(open_session(tmp_path / "predict.onnx"), arrays)
  assert_close(outputs["outputs"], jax.jit(function)(inputs.values), 1e-5)


def test_export_leaves_jax_unpatched(tmp_path):
  export(make_function_model(jnp.sin), tmp_path, format="onnx")
  modules = {getattr(value, "__module__", "") for value in vars(jnp).values()}
  assert not [name for name in modules if str(name).startswith("jax2onnx")]


def test_export_names_an_unsupported_primitive(tmp_path):
  model = make_function_model(
    lambda x: jax.pure_callback(np.sin, x, x, vmap_method="expand_dims")
  )
  with pytest.raises(UsageError, match=r"converted to ONNX: .*pure_callback"):
    export(model, tmp_path, format="onnx")
  assert not any(tmp_path.iterdir())


def test_export_rejects_a_wrong_conversion(tmp_path, monkeypatch):
  monkeypatch.setattr("rmc_jax.export.simplification._IDENTITIES", {"sin"})
  with pytest.raises(UsageError, match="the output 'outputs' differs from JAX's"):
    export(make_function_model(jnp.sin), tmp_path, format="onnx")

import importlib.util

import jax
import numpy as np
import pytest

from rmc_jax.__main__ import main
from rmc_jax.errors import UsageError
from rmc_jax.export import export
from tests.export.tree_task import TreeTask, make_tree_model, sample_padded
from tests.reference import assert_close


def read_program(file):
  return jax.export.deserialize(bytearray(file.read_bytes())).call


def test_jax_programs_take_trees_and_any_length(tmp_path):
  model, inputs = make_tree_model(), sample_padded()
  export(model, tmp_path)
  outputs = read_program(tmp_path / "predict.jaxexport")(inputs._asdict())
  assert_close(outputs, model.predict(inputs), 1e-5)

  step = read_program(tmp_path / "predict_step.jaxexport")
  arrays = np.load(tmp_path / "first_state.npz")
  state = {name: arrays[f"state.{name}"] for name in ("count", "memory")}
  for x in inputs.values[1, :2]:
    state, last = step(state, x[None])
  assert state["count"].tolist() == [2]
  assert_close(last, outputs["sum"][1:], 1e-5)


def test_export_omits_the_step_of_a_task_without_one(tmp_path):
  class Stateless:
    name, files, input_shape = "stateless", dict, TreeTask.input_shape

    def predict(self, params, inputs):
      return inputs.values.sum((1, 2))

  export(make_tree_model(Stateless), tmp_path, 6)
  assert not [*tmp_path.glob("*step*"), *tmp_path.glob("first_state*")]
  inputs = sample_padded()
  outputs = read_program(tmp_path / "predict.jaxexport")(inputs._asdict())
  assert_close(outputs, inputs.values.sum((1, 2)), 1e-5)


def test_export_rejects_arrays_of_different_lengths(tmp_path):
  class Ragged(TreeTask):
    def input_shape(self):
      return [jax.ShapeDtypeStruct((size,), "float32") for size in (2, 3)]

  with pytest.raises(
    UsageError, match=r"the same T, or a scalar, got \[\(2,\), \(3,\)"
  ):
    export(make_tree_model(Ragged), tmp_path)


@pytest.mark.parametrize(
  ("flags", "message"),
  [
    (["--format=onnx", "--output=new"], "pip install 'rmc_jax[onnx]'"),
    (
      ["--length=6", "--output=new"],
      "sequences of 8 steps, one for each vector, got 6",
    ),
    ([], "--output is required"),
  ],
)
def test_export_command_fails_with_one_line(
  tmp_path, monkeypatch, capsys, flags, message
):
  monkeypatch.chdir(tmp_path)
  find_spec = importlib.util.find_spec
  monkeypatch.setattr(
    importlib.util,
    "find_spec",
    lambda name, *args: None if name == "jax2onnx" else find_spec(name, *args),
  )
  with pytest.raises(SystemExit, match="2"):
    main(["export", "pretrained:nth_farthest", *flags])
  (line,) = capsys.readouterr().err.splitlines()
  assert message in line
  assert not any(tmp_path.iterdir())

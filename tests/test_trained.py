"""Trained models: stepwise, exported, shipped, and stored by an earlier release."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import rmc_jax as rmc
from rmc_jax.__main__ import main
from rmc_jax.commands.pages import PRETRAINED
from rmc_jax.errors import UsageError
from rmc_jax.export import export
from rmc_jax.runs.directory import RunDir
from tests.reference import assert_close
from tests.tasks.trained import random_inputs
from tests.training import ROOT

WITHOUT_THE_PACKAGE = """
import sys, pathlib, jax, numpy as np
sys.modules["rmc_jax"] = sys.modules["flax"] = None
predict, step = (
  jax.export.deserialize(bytearray(pathlib.Path(f"{name}.jaxexport").read_bytes())).call
  for name in ("predict", "predict_step")
)
inputs = np.load("inputs.npy")
state = np.load("first_state.npy").repeat(len(inputs), 0)
for x in inputs.swapaxes(0, 1):
  state, last = step(state, x)
np.savez("outputs", batch=predict(inputs), one=predict(inputs[:1]), last=last)
"""


def get_last_step(outputs, like):
  return outputs if outputs.ndim == like.ndim else outputs[:, -1]


@pytest.mark.slow
def test_predict_step_and_export_match_predict(any_run, tmp_path):
  model, directory = rmc.load(any_run), tmp_path / "my export"
  inputs = random_inputs(model, 3)
  expected, state = np.asarray(model.predict(inputs)), model.first_state(3)
  for x in inputs.swapaxes(0, 1):
    state, last = model.predict_step(state, x)
  assert_close(last, get_last_step(expected, last), 1e-4)

  main(["export", str(any_run), f"--output={directory}"])
  np.testing.assert_array_equal(rmc.load(directory).predict(inputs), expected)
  for file in directory.iterdir():
    for path in (ROOT, any_run.parent):
      assert str(path).encode() not in file.read_bytes(), file
  weights = safetensors.numpy.load_file(directory / "weights.safetensors")
  assert (
    weights["core/input/kernel"].tolist()
    == model.params["core"]["input"]["kernel"].tolist()
  )
  np.save(directory / "inputs.npy", inputs)
  subprocess.run([sys.executable, "-c", WITHOUT_THE_PACKAGE], cwd=directory, check=True)
  outputs = dict(np.load(directory / "outputs.npz"))
  assert_close(outputs, {"batch": expected, "one": expected[:1], "last": last}, 1e-4)
  with pytest.raises(SystemExit):
    main(["export", str(any_run), f"--output={directory}"])
  assert (directory / "outputs.npz").exists()


@pytest.mark.slow
def test_predict_rejects_invalid_inputs(any_run):
  model = rmc.load(any_run)
  inputs, state = random_inputs(model, 3), model.first_state(3)
  with pytest.raises(UsageError, match=r"must have shape \[batch, T"):
    model.predict(inputs[0])
  with pytest.raises(UsageError, match=r"must have shape \[batch"):
    model.predict_step(state, inputs)
  if inputs.dtype == np.int32:
    with pytest.raises(UsageError, match="must be integers"):
      model.predict(inputs / 2)
    for invalid in (-1, 1000, 2**32):
      step_inputs = inputs[:, 0].astype(np.int64)
      step_inputs[1] = invalid
      with pytest.raises(UsageError, match=f"must be from 0 to .*, got {invalid}"):
        model.predict_step(state, step_inputs)


def test_pretrained_model_has_its_published_score():
  published = json.loads(
    (ROOT / "results/nth_farthest/paper_core/seed0/result.json").read_text()
  )
  model = rmc.load(PRETRAINED)
  assert model.step == published["best_step"]
  expected = RunDir(PRETRAINED).read_metrics()[-1]["valid/accuracy"]
  assert model.evaluate("valid")["accuracy"] == pytest.approx(expected, abs=1e-3)
  assert RunDir(PRETRAINED).read_result()["accuracy"] == published["accuracy"]


def test_load_rejects_mismatched_or_truncated_weights(tmp_path):
  copy = shutil.copytree(PRETRAINED, tmp_path / "copy")
  config = copy / "config.json"
  config.write_text(config.read_text().replace('"key_size": 32', '"key_size": 8'))
  with pytest.raises(UsageError, match=r"core/qkv_0/bias .* has shape \(128,\)"):
    rmc.load(copy)
  weights = copy / "weights.safetensors"
  weights.write_bytes(weights.read_bytes()[:-9])
  with pytest.raises(UsageError, match=r"weights\.safetensors is truncated"):
    rmc.load(copy)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
  """An export and its report, of a run whose config holds absolute paths."""
  directory = tmp_path_factory.mktemp("exported")
  run = shutil.copytree(ROOT / "tests/fixtures/format-1/ranking", directory / "run")
  record = json.loads((run / "config.json").read_text())
  record["config"]["data"] |= {"path": "/home/ada/a.txt", "cache_dir": "/home/ada/c"}
  record["data"] = {"files": ["/home/ada/b.txt"]}
  (run / "config.json").write_text(json.dumps(record))
  main(["export", str(run)])
  main(["report", str(run)])
  main(["report", str(run), str(PRETRAINED), f"--output={run}/comparison.html"])
  return run / "export"


def test_exports_and_reports_contain_no_local_path(exported):
  for file in [*exported.iterdir(), *exported.parent.glob("*.html")]:
    for path in ("/home/ada", ROOT, exported.parents[1], sys.prefix):
      assert str(path)[1:].encode() not in file.read_bytes(), (file, path)
  assert RunDir(exported).read_record()["config"]["data"]["path"] == "a.txt"


def test_export_lists_the_sha256_of_each_file(exported):
  assert (exported / "SHA256SUMS").read_text().splitlines() == [
    f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}"
    for file in sorted(exported.iterdir())
    if file.name != "SHA256SUMS"
  ]
  assert rmc.load(exported).step == 4


@pytest.mark.parametrize(
  ("name", "has_list"),
  [("weights.safetensors", False), ("predict.jaxexport", True)],
)
def test_load_rejects_an_export_with_a_flipped_bit(exported, tmp_path, name, has_list):
  copy = shutil.copytree(exported, tmp_path / "copy")
  if not has_list:
    (copy / "SHA256SUMS").unlink()
  content = bytearray((copy / name).read_bytes())
  content[-8] ^= 1
  (copy / name).write_bytes(content)
  with pytest.raises(UsageError, match=f"{name} is corrupt"):
    rmc.load(copy)


def test_export_rejects_an_excessive_length(exported, tmp_path):
  with pytest.raises(UsageError, match="length must be at most 16777216"):
    export(rmc.load(exported), tmp_path / "long", 10**12)
  assert not any(tmp_path.iterdir())

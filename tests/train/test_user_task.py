"""The `rmc` commands on a task that is not built in."""

import json
import sys

import pytest

from rmc_jax.__main__ import main
from rmc_jax.runs.directory import RunDir
from tests.training import ROOT, train

USER_CODE = """
import jax
import pyarrow
from rmc_jax.runs.visualizations import Visualizations
from tests.toy import Toy, get_config

class Extended(Toy):
  def __init__(self):
    super().__init__(get_config())
  def sample(self, params, *, length=1):
    return iter("a" * length)
  def predict_file(self, params, file):
    return pyarrow.table({"name": [file.name]})
  def show(self, params):
    return Visualizations(tables={"From show": [["a"], ["b"]]})
  def input_shape(self):
    return jax.ShapeDtypeStruct((2, 8), "float32")
  def first_state(self, batch_size):
    return jax.numpy.zeros((batch_size, 1))
  def predict_step(self, params, state, inputs):
    return state, self.predict(params, inputs)

instance = Extended()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
  workdir = tmp_path_factory.mktemp("run")
  train(workdir, num_steps=2)
  return str(workdir)


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
  (tmp_path / "my_task.py").write_text(USER_CODE)
  monkeypatch.chdir(tmp_path)
  monkeypatch.setattr(sys, "path", list(sys.path))


def test_commands_use_the_named_task(run, capsys):
  main(["sample", run, "--task=my_task:instance", "--length=3"])
  main(["export", run, "--task=my_task.py:Extended", "--output=exported"])
  main(["evaluate", "exported", "--task=tests.toy:Toy"])
  text, _, metrics = capsys.readouterr().out.splitlines()
  assert text == "aaa"
  assert json.loads(metrics)["loss"] == pytest.approx(RunDir(run).read_result()["loss"])


def test_predict_and_report_use_the_named_task(run, tmp_path):
  task = "--task=my_task.py:Extended"
  main(["predict", run, "my_task.py", task, "--output=out.csv"])
  assert (tmp_path / "out.csv").read_text() == '"name"\n"my_task.py"\n'
  main(["report", run, task, "--output=out.html"])
  assert "From show" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
  ("reference", "message"),
  [
    ("", "not built in; pass --task="),
    ("my_task.py", "must be FILE.py:NAME or MODULE:NAME"),
    ("my_tsk.py:Extended", "my_task.py?"),
    ("my_tsk:Extended", "cannot import my_tsk"),
    ("my_task.py:Extend", "did you mean 'Extended'"),
    ("my_task.py:jax", "gives a module, which is not a Task"),
  ],
)
def test_evaluate_rejects_an_invalid_task(run, capsys, reference, message):
  with pytest.raises(SystemExit, match="2"):
    main(["evaluate", run, f"--task={reference}"])
  (line,) = capsys.readouterr().err.splitlines()
  assert message in line


def test_sweep_runs_a_script_and_forwards_init_from(tmp_path):
  script = ROOT / "tests/sweep/fake_experiment.py"
  main(["sweep", str(script), "--workdir=sweep", "--init_from=old"])
  flags = json.loads((tmp_path / "sweep/seed=0/starts").read_text())
  assert flags["init_from"] == "old"

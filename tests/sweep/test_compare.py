import json
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.__main__ import main
from rmc_jax.data.selection import list_input_files
from rmc_jax.sweep import planning
from rmc_jax.sweep.rate_search import search_learning_rate
from tests.report.test_report import Page
from tests.sweep.command import run_command
from tests.training import ROOT


@pytest.fixture
def compare(tmp_path, monkeypatch):
  """Runs the command on fake_comparison.py, and returns its exit code."""
  monkeypatch.chdir(ROOT)
  monkeypatch.setattr("plotly.offline.get_plotlyjs", str)

  def run(flags, digest="a"):
    def make_plan(experiment, cells, flags):
      cells = [
        planning.CellPlan(c, {"model.core": c}, 150 if c == "gru" else 100, 64, 2e-5)
        for c in cells
      ]
      data = {"digest": digest}
      return planning.Plan("fake", "error", False, 0.003, data, "cpu", 100, cells)

    monkeypatch.setattr(planning, "make_plan_in_subprocess", make_plan)
    module = "tests.sweep.fake_comparison"
    return run_command("compare", module, tmp_path, flags)

  return run


def read_summary(directory):
  """Returns the rows of comparison.md by cell, and its whole text."""
  text = (directory / "comparison.md").read_text("utf-8")
  header, _, *rows = (
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in text.splitlines()
    if line.startswith("|")
  )
  return {row[0]: dict(zip(header, row, strict=True)) for row in rows}, text


def count_starts(directory):
  files = directory.glob("*/starts")
  return {file.parent.name: len(file.read_text().splitlines()) for file in files}


def test_compare_selects_rates_on_validation_and_extends_edges(compare, tmp_path):
  assert compare("--cells=rmc,lstm,gru --jobs=2 --config.x 5") == 0
  rows, text = read_summary(tmp_path)
  assert rows["rmc"] == {
    "cell": "rmc",
    "test": "2.003 ± 2",
    "validation": "1",
    "learning rate": "0.003",
    "parameters": "100",
    "training s": "11.0",
    "updates": "4",
    "state bytes": "64",
    "step µs": "20",
  }
  assert [row["learning rate"] for row in rows.values()] == [
    "0.003",
    "0.027",
    "0.000111",
  ]
  assert len(count_starts(tmp_path)) == 5 + 7 + 7
  assert "lstm diverged at learning rate 0.081 with seed 0" in text
  assert text.count("was best at") == text.count("gru was best at the lowest") == 1
  assert "gru has 1.50 times the parameters" in text
  best = "core=rmc,learning_rate=0.003,seed=0"
  assert f"Best on validation: rmc, in {best}" in text
  assert "config.x" in json.loads((tmp_path / best / "starts").read_text())
  assert list_input_files(tmp_path) == []


def test_compare_shows_failures_and_retries_only_those(compare, tmp_path, monkeypatch):
  monkeypatch.setenv("FAIL_AT", "rmc,1")
  assert compare("--cells=rmc --learning_rates=3e-3") == 1
  assert read_summary(tmp_path)[0]["rmc"]["test"] == "2.003 ± 2.8 (2 of 3 seeds)"
  page = Page((tmp_path / "comparison.html").read_text("utf-8"))
  assert "rmc failed at learning rate 0.003 with seed 1: out of memory <b>" in page.text
  links = [urllib.parse.unquote(a["href"]) for tag, a in page.tags if tag == "a"]
  assert "out of memory" in (tmp_path / links[1]).read_text()
  monkeypatch.delenv("FAIL_AT")
  assert compare("--cells=rmc --learning_rates=3e-3") == 0
  assert sorted(count_starts(tmp_path).values()) == [1, 1, 2]
  assert read_summary(tmp_path)[0]["rmc"]["test"] == "2.003 ± 2"


def test_compare_shows_a_cell_that_always_diverges_and_nan_scores(compare, tmp_path):
  assert compare("--cells=dnc,mingru --seeds=0 --extra_rates=0") == 1
  rows, text = read_summary(tmp_path)
  assert [row["test"] for row in rows.values()] == ["failed", "0.003"]
  assert "mingru diverged at learning rate 0.001 with seed 0: error is nan" in text


def test_compare_stops_on_sigterm_and_resumes(compare, tmp_path, monkeypatch):
  flags = "--cells=rmc,lstm --learning_rates=3e-3 --seeds=0-1"
  monkeypatch.setenv("STOP_AT", "rmc,1")
  assert compare(flags) == 143
  assert read_summary(tmp_path)[0]["lstm"]["test"] == "pending"
  assert len(count_starts(tmp_path)) == 2
  monkeypatch.delenv("STOP_AT")
  assert compare(flags) == 0
  assert sorted(count_starts(tmp_path).values()) == [1, 1, 1, 2]


def test_compare_rejects_changed_data(compare, tmp_path, capsys):
  flags = "--cells=rmc --learning_rates=3e-3 --seeds=0"
  assert compare(flags) == 0
  summary = read_summary(tmp_path)
  assert compare(flags, digest="b") == 2
  assert "has other data" in capsys.readouterr().err
  assert read_summary(tmp_path) == summary


@pytest.mark.parametrize(
  ("flags", "message"),
  [
    ("--cells=min_gru", "did you mean 'mingru'"),
    ("--learning_rates=0,1", "must be positive numbers"),
    ("--learning_rates=nan", "must be positive numbers"),
    ("--jobs=0", "--jobs must be an integer of at least 1"),
  ],
)
def test_compare_rejects_invalid_flags(compare, tmp_path, capsys, flags, message):
  assert compare(flags) == 2
  assert message in capsys.readouterr().err
  assert not list(tmp_path.iterdir())


@given(st.integers(-4, 4))
def test_search_learning_rate_finds_a_peak_outside_the_grid(exponent):
  peak = 10.0**exponent
  rate, edge = search_learning_rate(lambda r: -max(r / peak, peak / r), [0.1, 1, 10], 4)
  assert (rate, edge) == (pytest.approx(peak), 0)


def test_search_learning_rate_takes_the_middle_of_equal_scores():
  assert search_learning_rate({1: 5, 2: 5, 4: 5}.__getitem__, [1, 2, 4], 2) == (2, 0)


@pytest.mark.slow
def test_compare_trains_a_script(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
  script = str(ROOT / "tests/sweep/own_experiment.py")
  main(["compare", script, "--cells=gru", "--seeds=0", "--learning_rates=1e-2"])
  directory = tmp_path / "runs/compare-recall-laptop"
  (cell,) = json.loads((directory / "comparison.json").read_text())["cells"]
  run = directory / cell["runs"][0]["directory"]
  assert cell["test_mean"] == json.loads((run / "result.json").read_text())["loss"]
  assert cell["test_mean"] < 0.2  # The target's variance is 1.
  log = (directory / "logs" / f"{run.name}.log").read_text()
  assert f"recall, {cell['parameters']:,} parameters" in log

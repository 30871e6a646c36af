import json
import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data.selection import list_input_files
from rmc_jax.runs.directory import RunDir
from rmc_jax.sweep.grid import make_grid, recover_point
from tests.report.test_report import Page
from tests.sweep.command import run_command
from tests.training import ROOT, start_process, wait_for_exit, wait_until


@pytest.fixture
def sweep(tmp_path, monkeypatch):
  monkeypatch.chdir(ROOT)

  def run(flags):
    module = "tests.sweep.fake_experiment"
    return run_command("sweep", module, tmp_path, flags)

  return run


def read_table(directory):
  header, _, *rows = (
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in (directory / "sweep.md").read_text("utf-8").splitlines()
  )
  return [dict(zip(header, row, strict=True)) for row in rows]


def count_starts(directory):
  files = directory.glob("*/starts")
  return {f.parent.name: len(f.read_text().splitlines()) for f in files}


def test_sweep_reports_the_mean_the_deviation_and_every_seed(sweep, tmp_path):
  assert sweep("--vary a 1 2 --config.c 5 --vary b 10 -3 --seeds=0,2-3 --config=x") == 0
  rows = read_table(tmp_path)
  assert [(row["a"], row["b"]) for row in rows] == [
    (a, b) for a in ("1", "2") for b in ("10", "-3")
  ]
  assert rows[2] == {
    "a": "2",
    "b": "10",
    "valid mean": "10.008",
    "test accuracy, mean": "20.017",
    "std. dev.": "0.015",
    "seed 0": "20",
    "seed 2": "20.02",
    "seed 3": "20.03",
    "minutes": "1.5",
  }
  flags = json.loads((tmp_path / "a=2,b=10,seed=3/starts").read_text())
  assert {"config": "x", "config.c": "", "5": ""}.items() <= flags.items()
  assert "[20.0,20.02,20.03]" in Page((tmp_path / "sweep.html").read_text("utf-8")).text


def test_sweep_varies_joined_keys_together(sweep, tmp_path):
  assert sweep("--vary a,b 1,8 2,3 --figure=loss") == 0
  assert count_starts(tmp_path) == {"a=1,b=8,seed=0": 1, "a=2,b=3,seed=0": 1}
  assert read_table(tmp_path)[0]["test loss, mean"] == "7"


def test_sweep_continues_after_failures_and_retries_only_those(
  sweep, tmp_path, monkeypatch, capsys
):
  monkeypatch.setenv("FAIL_AT", "2")
  assert sweep("--vary a 1 2 crash 3") == 1
  assert [row["seed 0"] for row in read_table(tmp_path)] == [
    "1",
    "failed",
    "failed",
    "3",
  ]
  stderr = capsys.readouterr().err
  assert "run 1 failed: the loss is not finite" in stderr
  assert "run 2 failed: killed by SIGKILL" in stderr
  monkeypatch.delenv("FAIL_AT")
  assert sweep("--vary a 4 1 2 3") == 0
  assert [count_starts(tmp_path)[f"a={a},seed=0"] for a in "1234"] == [1, 2, 1, 1]


def test_sweep_rejects_a_conflicting_flag_and_keeps_the_table(sweep, tmp_path, capsys):
  assert sweep("--vary a 2") == 0
  table = (tmp_path / "sweep.md").read_bytes()
  assert sweep("--vary a 1 2 --config.b=5") == 2
  assert "holds another run" in capsys.readouterr().err
  assert (tmp_path / "sweep.md").read_bytes() == table
  assert sweep("--vary a 2") == 0
  assert count_starts(tmp_path) == {"a=2,seed=0": 2}


@pytest.mark.slow
def test_sweep_averages_runs_that_differ_in_an_operational_flag(sweep, tmp_path):
  assert sweep("--vary a 2") == 0
  assert sweep("--vary a 2 --seeds=0-1 --config.log_every=5") == 0
  assert [row["test accuracy, mean"] for row in read_table(tmp_path)] == ["2.005"]


@pytest.mark.slow
@pytest.mark.parametrize(
  ("flags", "expected"),
  [
    ("--vary a 2", [("2", None, "2"), ("3", None, "3")]),
    ("--vary a 4 --config.b=5", [("4", "5", "20"), ("2", "1", "2"), ("3", "1", "3")]),
    ("--vary b 5", [("1", "5", "5"), ("2", "1", "2"), ("3", "1", "3")]),
    (
      "--vary a 2 --seeds=1 --config.b=5",
      [("2", "5", "10.01"), ("2", "1", "2"), ("3", "1", "3")],
    ),
  ],
)
def test_summary_keeps_and_labels_earlier_results(sweep, tmp_path, flags, expected):
  assert sweep("--vary a 2 3") == 0
  assert sweep(flags) == 0
  rows = read_table(tmp_path)
  assert [(r["a"], r.get("b"), r["test accuracy, mean"]) for r in rows] == expected


@pytest.mark.slow
def test_summary_separates_seeds_after_a_preset_changed(sweep, tmp_path, monkeypatch):
  for seeds, learner in (("0", "old"), ("0-2", "new")):
    monkeypatch.setenv("PRESET_LEARNER", learner)
    assert sweep(f"--vary a 2 --seeds={seeds}") == 0
  means = {row["learner"]: row["test accuracy, mean"] for row in read_table(tmp_path)}
  assert means == {"old": "2", "new": "2.015"}


@pytest.mark.slow
@pytest.mark.parametrize(
  ("flags", "expected"),
  [("--vary a 2 --seeds=0-1", ["2", "2.01"]), ("--vary a 2 3", ["2", "3"])],
)
def test_sweep_does_not_compare_runs_on_changed_data(
  sweep, tmp_path, monkeypatch, capsys, flags, expected
):
  assert sweep("--config.data.path=corpus --vary a 2") == 0
  monkeypatch.setenv("DATA_DIGEST", "edited")
  assert sweep(f"--config.data.path=corpus {flags}") == 2
  assert "the data changed between the runs a=2,seed=0 and" in capsys.readouterr().err
  rows = read_table(tmp_path)
  assert [row["test accuracy, mean"] for row in rows] == expected
  assert rows[0]["data digest"] != rows[1]["data digest"]
  shutil.rmtree(tmp_path / "a=2,seed=0")
  assert sweep(f"--config.data.path=corpus {flags}") == 0
  assert "data digest" not in read_table(tmp_path)[0]


def test_list_input_files_excludes_a_sweep(sweep, tmp_path):
  (tmp_path / "book.txt").write_text("words")
  assert sweep("--vary a 1 2") == 0
  assert list_input_files(tmp_path) == [tmp_path / "book.txt"]


def test_sweep_index_selects_one_run(sweep, tmp_path, capsys):
  assert sweep("--vary a 1 2 --seeds=0-1 --index=2") == 0
  assert count_starts(tmp_path) == {"a=1,seed=1": 1}
  assert [row["seed 1"] for row in read_table(tmp_path)] == ["1.01", "not run"]
  capsys.readouterr()
  sweep("--vary a 1 2 --seeds=0-1 --list")
  assert capsys.readouterr().out.splitlines()[1:3] == [
    "1 a=2,seed=0",
    "2 a=1,seed=1 (finished)",
  ]


def test_sweep_escapes_values(sweep, tmp_path):
  value = "../</script><img src=x>|$(y)"
  assert sweep(f"--vary c {shlex.quote(value)}") == 0
  (file,) = tmp_path.glob("*/starts")
  assert json.loads(file.read_text())["config.c"] == value
  page = Page((tmp_path / "sweep.html").read_text("utf-8"))
  assert value in page.text
  assert "img" not in {tag for tag, _ in page.tags}


@given(st.lists(st.text(), min_size=1, max_size=5, unique=True))
def test_make_grid_gives_unique_safe_names_that_recover_point_inverts(values):
  _, points = make_grid([["x.key", *values], ["y.key", "a", "A"]], [0])
  assert len({point.name.lower() for point in points}) == 2 * len(values)
  for point in points:
    assert recover_point(point.name, ["-m", "x", "--config=y", *point.flags]) == point
  assert all("/" not in p.name and len(p.name.encode()) < 200 for p in points)


@pytest.mark.parametrize(
  ("flags", "message"),
  [
    ("--vary typo 1 2", "unknown config key 'typo'"),
    ("--vary a=1,2", "write --vary KEY VALUE VALUE"),
    ("--vary a 1,2", "with spaces"),
    ("--vary a,b 1,2 3", "needs 2 values at a time, got '3'"),
    ("--vary a 1 --vary a 2", "names a twice"),
    ("--vary a 1 2 --config.a=3", "also set"),
    ("--config.seed=3", "--seeds"),
    ("--vary seed 1 2", "--seeds"),
    ("--seeds=4-2", "--seeds must be like"),
    ("--vary a 1 2 --index=2", "from 0 to 1, got 2"),
  ],
)
def test_sweep_rejects_invalid_flags_and_writes_nothing(
  sweep, flags, message, capsys, tmp_path
):
  assert sweep(flags) == 2
  (line,) = capsys.readouterr().err.splitlines()
  assert message in line
  assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_sweep_saves_on_sigterm_and_resumes(tmp_path):
  def run(*extra_flags, **environment):
    flags = "tests.toy", f"--workdir={tmp_path}", "--vary", "data.nan_step", 0, 3
    return start_process("sweep", *flags, *extra_flags, module="rmc_jax", **environment)

  assert "did you mean 'num_steps'" in wait_for_exit(run("--config.num_step=3"), 2)
  process, first = run(TOY_STEP_SECONDS=0.3), RunDir(tmp_path / "nan_step=0,seed=0")
  wait_until(first.read_metrics, process)
  process.terminate()
  wait_for_exit(process, 143)
  assert first.list_checkpoint_steps()
  assert not (tmp_path / "nan_step=3,seed=0").exists()
  assert "run 1 failed: the loss, gradient or update is not finite" in wait_for_exit(
    run(), 1
  )
  assert "Resuming" in (tmp_path / "logs/nan_step=0,seed=0.log").read_text()
  good, bad = (row["seed 0"] for row in read_table(tmp_path))
  assert float(good) == pytest.approx(first.read_result()["loss"], rel=1e-4)
  assert bad == "failed"

"""The benchmark's arithmetic and worker protocol. Nothing here depends on the clock."""

import pytest

from benchmarks import speed, table
from benchmarks.shapes import MAIN, Shape


def find_row(text, label):
  return next(line for line in text.splitlines() if line.startswith(f"| {label}"))


def test_render_table_gives_geometric_mean_speedup_over_fastest_pytorch():
  def make_timings(ours):
    times = {
      ("PyTorch, eager", "backward"): 0.9,
      ("PyTorch, compiled", "backward"): 0.8,
      ("PyTorch, eager", "step"): 0.01,
      (table.SONNET, "backward"): 0.5,
      ("trainer", "trainer"): ours,
    }
    return {trial: {"seconds": t, "first": 1, "peak": 1} for trial, t in times.items()}

  results = dict(zip(MAIN, map(make_timings, (0.1, 0.4, 0.4, 1.6)), strict=True))
  assert find_row(table.render_table(results), "trainer's").endswith(
    "400 (2.00x) | 1600 (0.50x) | **2.00x** |"
  )


def test_check_losses_rejects_a_peer_with_other_outputs():
  speed.check_losses({"library": 1.0, "trainer": None, "PyTorch": 1.00001}, 1e-4)
  with pytest.raises(SystemExit, match="the loss of PyTorch is nan"):
    speed.check_losses({"library": 1.0, "PyTorch": float("nan")}, 1e-4)


@pytest.mark.slow
def test_measure_shapes_runs_every_case_without_peers(tmp_path):
  flags = [f"--{peer}={tmp_path / 'absent'}" for peer in ("torch", "sonnet")]
  results = speed.measure_shapes(
    {"tiny": Shape(2, 2, 4, 4, 1, "unit", 4, 3, 5)},
    speed.make_parser().parse_args([*flags, "--rounds=1"]),
  )
  text = table.render_table(results)
  assert "PyTorch" not in text
  for case in table.CASES.values():
    assert float(find_row(text, case.label).split("|")[2]) > 0

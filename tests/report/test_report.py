import html.parser

import pytest

from rmc_jax.__main__ import main
from rmc_jax.commands.pages import PRETRAINED
from rmc_jax.config.records import make_record
from rmc_jax.report.curves import fit_axis
from rmc_jax.report.descriptions import describe_task
from rmc_jax.report.pages import render_comparison, render_report
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks.registry import BUILT_IN_TASKS
from tests.training import ROOT


class Page(html.parser.HTMLParser):
  def __init__(self, text):
    super().__init__()
    self.tags, self.text = [], ""
    self.feed(text)

  def handle_starttag(self, tag, attributes):
    self.tags.append((tag, dict(attributes)))

  def handle_data(self, data):
    self.text += data


def test_report_of_an_unfinished_run_is_offline_and_escapes_user_text(tmp_path):
  injection = "</script><img src=x>"
  rundir = RunDir(tmp_path / "<b>é")
  rundir.path.mkdir()
  rundir.write_json("config.json", make_record("toy", {"path": injection}, {}))
  rundir.write_metrics(
    [
      {"step": 1, "seconds": 1, "loss": 0.8125, injection.replace("/", ""): 1},
      {"step": 2, "seconds": 2, "loss": 0.4375, "valid/loss": 0.5625},
    ]
  )
  main(["report", str(rundir.path)])
  page = Page((rundir.path / "report.html").read_text("utf-8"))
  assert not {"b", "img"} & {tag for tag, _ in page.tags}
  assert not any("src" in attributes for _, attributes in page.tags)
  for expected in ("<b>é", injection, "has not ended", "[0.8125,0.4375]", "[0.5625]"):
    assert expected in page.text


def test_report_opens_with_the_task_and_the_score():
  rundir = RunDir(PRETRAINED)
  result = {"accuracy": 0.92609375, "examples": 12_800, "step": 7, "seconds": 90_000}
  body = render_report(rundir, result, {}).rpartition("</h1>")[2]
  opening = Page(body.partition("<h2>")[0]).text
  for expected in ("Nth Farthest: ", "Test accuracy: 92.61%", "RMC, 8 slots", "25.0 h"):
    assert expected in opening
  assert "<figcaption></figcaption>" not in body


def test_describe_task_covers_every_built_in_task():
  assert not [name for name in BUILT_IN_TASKS if "custom" in describe_task(name)]
  assert "CC BY 3.0" in describe_task("babi")


def test_comparison_counts_parameters_from_results_weights_and_checkpoints():
  # The export holds the weights of `curriculum`, whose count is the sum of their sizes.
  paths = [ROOT / "results/nth_farthest/lstm/seed0"]
  paths += [
    ROOT / "tests/fixtures/format-1" / name for name in ("export", "curriculum")
  ]
  page = render_comparison(list(map(RunDir, paths)))
  assert "<td>parameters<td>135,968<td>932<td>932<tr>" in page
  assert "<td>training time<td>11.1 min<td>" in page


@pytest.mark.parametrize(
  ("name", "values", "scale"),
  [
    ("perplexity", [9000.0, 100.0], "log"),
    ("perplexity", [120.0, 100.0], "linear"),
    ("loss", [-1.0, 100.0, float("nan")], "linear"),
    ("accuracy", [0.001, 1.0], "linear"),
  ],
)
def test_fit_axis_is_logarithmic_only_for_a_wide_positive_range(name, values, scale):
  assert fit_axis(name, values).get("type", "linear") == scale


def test_demo_rejects_an_unknown_model_and_lists_the_choices(capsys):
  with pytest.raises(SystemExit):
    main(["demo", "absent"])
  assert "nth_farthest" in capsys.readouterr().err

"""The manual's samples run, and its tables match the committed results."""

import importlib
import json
import re
import subprocess
import sys

import pytest

from results import publish, publish_api
from rmc_jax.config.sources import resolve_config
from rmc_jax.tasks.registry import BUILT_IN_TASKS
from tests.tasks.babi_files import write_babi_files
from tests.training import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RESULTS = sorted(ROOT.glob("results/**/result.json"))
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_experiment(result_file):
  return json.loads(result_file.with_name("config.json").read_text())["task"]


@pytest.mark.slow
@pytest.mark.parametrize(
  "page",
  [p for p in PAGES if SAMPLE.search(p.read_text("utf-8"))],
  ids=lambda p: p.name,
)
def test_page_samples_run_in_order(page, tmp_path):
  program = "\n".join(SAMPLE.findall(page.read_text("utf-8")))
  subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_nnx_sample_runs_on_its_own():
  page = (ROOT / "docs/library.md").read_text("utf-8")
  (sample,) = re.findall(r"```python nnx\n(.*?)```", page, re.DOTALL)
  exec(sample, names := {})
  assert names["outputs"].shape == (3, 20, 32)


def test_api_page_matches_the_docstrings():
  page = publish_api.PAGE.read_text("utf-8")
  assert page == publish_api.render_page(), "run python -m results.publish_api"


def test_relative_link_targets_exist():
  for page in PAGES:
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
      assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_results_page_matches_and_links_every_committed_run():
  page = publish.PAGE.read_text("utf-8")
  assert publish.render_page(page) == page
  for file in RESULTS:
    assert re.search(rf"\(\.\./{file.parents[1].relative_to(ROOT)}[/)]", page), file


@pytest.mark.parametrize("experiment", sorted({*map(read_experiment, RESULTS)}))
def test_every_committed_config_builds_its_task(experiment, tmp_path, request):
  presets = importlib.import_module(f"experiments.configs.{experiment}")
  flags = []
  if experiment == "babi":
    flags = [f"--config.data.path={write_babi_files(tmp_path / 'en-10k')}"]
  elif experiment == "sequences":
    flags = [f"--config.data.path={request.getfixturevalue('japanese_vowels')}"]
  elif experiment.startswith("lm_"):
    flags = ["--config.data.random_words=100", "--config.data.path="]
  for result in (file for file in RESULTS if read_experiment(file) == experiment):
    file = result.with_name("config.json")
    config, _ = resolve_config(str(file), flags, presets.get_config)
    assert config.seed == int(file.parent.name.removeprefix("seed"))
    assert BUILT_IN_TASKS[experiment](config).name == experiment

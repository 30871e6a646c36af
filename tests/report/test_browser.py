"""The pages in headless Chromium."""

import contextlib
import shutil

import numpy as np
import pytest

import rmc_jax as rmc
from rmc_jax.__main__ import main
from rmc_jax.commands.pages import PRETRAINED
from rmc_jax.runs.directory import RunDir
from tests.tasks.trained import HTML_INJECTION
from tests.training import ROOT

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def open_page(file, width=1280):
  """Yields the page, which must log no error, fetch nothing, and fit the window."""
  api = pytest.importorskip("playwright.sync_api")
  if not (chromium := shutil.which("chromium")):
    pytest.skip("chromium is not installed")
  with api.sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium)
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    errors, requests = [], []
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.on("pageerror", errors.append)
    page.on("dialog", lambda dialog: errors.append(dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_selector(".main-svg")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    browser.close()
  assert not errors
  assert len([url for url in requests if not url.startswith(("data:", "blob:"))]) == 1


def get_heatmap(page, name, trace_index=0):
  return page.evaluate(f"document.getElementById('{name}').data[{trace_index}].z")


def test_explorer_follows_its_controls_and_escapes_user_text(any_run):
  with open_page(any_run / "report.html", width=390) as page:
    assert "<i>run" in page.inner_text("h1")
    screenshots = [page.locator("#attention").screenshot()]
    for control in ("example", "head", "block"):
      if page.locator(f"#{control} option").count() > 1:
        page.locator("#step").fill("2")
        page.select_option(f"#{control}", index=1)
        screenshots.append(page.locator("#attention").screenshot())
    memory = get_heatmap(page, "memory")
    page.locator("#inputs button").nth(1).click()
    screenshots.append(page.locator("#attention").screenshot())
    assert len(set(screenshots)) == len(screenshots) > 2
    assert get_heatmap(page, "memory") != memory
    np.testing.assert_allclose(np.sum(get_heatmap(page, "attention"), 1), 1, atol=0.02)
    assert not page.locator("body i, body b, img[onerror]").count()
    if "lm_text" in page.title():
      assert HTML_INJECTION in page.inner_text("#inputs")
    if "babi" in page.title():
      index = int(page.input_value("#example"))
      example = RunDir(any_run).read_visualizations()["examples"][index]
      reads = np.array(example["reads"])[:, :, 1, 0]  # [T, hops, N + 1], of head 2.
      np.testing.assert_allclose(get_heatmap(page, "reads"), reads[1])
      assert page.locator("#reads .xtick").all_text_contents() == ["1", "2", "input"]
      np.testing.assert_allclose(
        [get_heatmap(page, "addressing", n) for n in (0, 1)],
        [np.array(example["writes"])[:, 1], reads.mean(1)[:, :-1]],
      )
    if "boxworld" in page.title():
      assert page.evaluate("document.querySelector('img').naturalWidth") > 400


def test_demo_plots_the_pretrained_models_attention(tmp_path):
  main(["demo", f"--output={tmp_path / 'demo.html'}"])
  model = rmc.load(PRETRAINED)
  last = model.task.show(model.params).examples[2]
  with open_page(tmp_path / "demo.html") as page:
    titles = page.locator("#overview h4").all_inner_texts()
    assert [title.split()[1] for title in titles] == ["first:", "midway:", "last:"]
    page.select_option("#example", index=2)
    page.locator("#step").fill("7")
    assert page.inner_text("[aria-current=true]").endswith("(reference)")
    np.testing.assert_allclose(
      get_heatmap(page, "attention"), last.trace.attention[7, 0, 0], atol=1e-3
    )
    x, y = page.evaluate(
      "['x', 'y'].map(k => document.getElementById('points').data[0][k])"
    )
    distances = np.linalg.norm(last.points.vectors - last.points.vectors[7], axis=1)
    np.testing.assert_allclose(np.hypot(x, y), distances, atol=2e-3)


def test_comparison_lists_only_config_differences(tmp_path):
  runs = ROOT / "results/nth_farthest/paper_core"
  main(["report", f"{runs}/seed0", f"{runs}/seed1", f"--output={tmp_path / 'a.html'}"])
  with open_page(tmp_path / "a.html") as page:
    assert page.locator("table").nth(1).inner_text().split() == [
      "seed0",
      "seed1",
      "seed",
      "0",
      "1",
    ]

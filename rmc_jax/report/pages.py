"""report.html for one run, and a page that compares several."""

import html
import importlib.resources
import json
from collections.abc import Iterator, Mapping, Sequence

from rmc_jax.config.keys import select_used_values
from rmc_jax.files import strip_paths
from rmc_jax.formatting import format_value
from rmc_jax.report import summary
from rmc_jax.report.breakdowns import render_analyses, render_result_lists
from rmc_jax.report.curves import render_curves
from rmc_jax.report.descriptions import describe_task
from rmc_jax.report.html import render_page, render_paragraph, render_table
from rmc_jax.report.parameters import count_parameters
from rmc_jax.runs.directory import RunDir
from rmc_jax.typing import JsonDict


def _render_visualizations(visualizations: JsonDict) -> Iterator[str]:
  for title, rows in visualizations.get("tables", {}).items():
    yield f"<h2>{html.escape(title)}</h2>{render_table(rows)}"
  for title, gif in visualizations.get("animations", {}).items():
    source, title = html.escape(f"data:image/gif;base64,{gif}"), html.escape(title)
    yield f'<h2>{title}</h2><img src="{source}" alt="{title}">'
  if examples := visualizations.get("examples"):
    text = json.dumps(examples, separators=(",", ":")).replace("<", "\\u003c")
    yield f'<script type="application/json" id="examples">{text}</script>'
    yield (importlib.resources.files(__package__) / "explorer.html").read_text("utf-8")


def render_report(
  rundir: RunDir, result: JsonDict | None, visualizations: JsonDict
) -> str:
  """Returns the page of one run. `result` is None if the run is unfinished."""
  record, result = strip_paths(rundir.read_record()), strip_paths(result)
  rows = rundir.read_metrics()
  sections = [
    *summary.render_summary(record, result, rows),
    *render_result_lists(result or {}),
    *_render_visualizations(visualizations),
    *render_analyses(rundir.read_analyses()),
    *render_curves({"": rows}, result or {}),
    "<h2>Config</h2><details><summary>config.json</summary>",
    f"<pre>{html.escape(json.dumps(record, indent=2))}</pre></details>",
  ]
  title = ": ".join(dict.fromkeys([record["task"], rundir.path.name]))
  return render_page(title, sections)


def write_report(rundir: RunDir, result: JsonDict | None) -> None:
  rundir.write(
    "report.html", render_report(rundir, result, rundir.read_visualizations())
  )


def _label_runs(rundirs: Sequence[RunDir]) -> dict[str, RunDir]:
  """Labels runs with the fewest trailing path components that distinguish them."""
  runs = {run.path.parts: run for run in rundirs}
  count = 1
  while len({parts[-count:] for parts in runs}) < len(runs):
    count += 1
  return {"/".join(parts[-count:]): run for parts, run in runs.items()}


def _tabulate_columns(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
  """Returns a row for each key of any column: the key, and then each column's text."""
  keys = dict.fromkeys(key for column in columns for key in column)
  return [[key, *(column.get(key, "") for column in columns)] for key in keys]


def render_comparison(rundirs: Sequence[RunDir]) -> str:
  """Returns a page of several runs' results, costs, config differences and curves."""
  runs = _label_runs(rundirs)
  logs = {label: run.read_metrics() for label, run in runs.items()}
  records = [strip_paths(run.read_record()) for run in runs.values()]
  results = [strip_paths(run.read_result() or {}) for run in runs.values()]
  facts, metrics, configs = [], [], []
  for (label, run), record, result in zip(runs.items(), records, results, strict=True):
    costs = dict(result or summary.get_progress(logs[label]))
    if count := costs.get("parameters") or count_parameters(run):
      costs["parameters"] = count
    facts.append(summary.format_run_facts(record, costs))
    metrics.append(
      {
        summary.format_name(name): summary.format_metric(name, value)
        for name, value in summary.select_test_metrics(result).items()
        if not isinstance(value, list)
      }
    )
    values = {"task": record["task"]} | select_used_values(record["config"])
    configs.append({key: format_value(value) for key, value in values.items()})
  header = ["", *runs]
  differences = [row for row in _tabulate_columns(configs) if len(set(row[1:])) > 1]
  tasks = dict.fromkeys(record["task"] for record in records)
  sections = [
    *(render_paragraph(describe_task(task)) for task in tasks),
    "<h2>Test results and training cost</h2>",
    render_table([header, *_tabulate_columns(metrics), *_tabulate_columns(facts)]),
    *render_curves(logs, results[0]),
    "<h2>Config differences</h2>",
    render_table([header, *differences]),
  ]
  return render_page(f"{len(runs)} runs", sections)

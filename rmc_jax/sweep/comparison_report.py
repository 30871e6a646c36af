"""A comparison's table and page."""

import html
import statistics
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

import plotly.graph_objects as go

from rmc_jax.formatting import escape_markdown, format_markdown_table
from rmc_jax.report.curves import COLORS
from rmc_jax.report.html import render_page, render_paragraph, render_plot, render_table
from rmc_jax.runs.directory import RunDir
from rmc_jax.sweep.planning import Plan
from rmc_jax.sweep.summary import Summary
from rmc_jax.sweep.trials import CellTrials
from rmc_jax.typing import JsonDict

MARKDOWN_FILE, HTML_FILE, JSON_FILE = (
  f"comparison.{s}" for s in ("md", "html", "json")
)
_SIZE_TOLERANCE = 0.1  # A larger relative difference from the RMC's count gets a note.


def _summarize_cell(cell: CellTrials) -> JsonDict:
  """Returns the cell's entry in comparison.json. Means exclude the failed seeds."""
  finished = [trial for trial in cell.list_selected() if not trial.error]

  def compute_mean(values: list[Any]) -> float | None:
    return statistics.fmean(values) if values else None

  test_scores: list[Any] = [trial.test_score for trial in finished]
  results: list[Any] = [trial.outcome.result for trial in finished]
  return {
    "cell": cell.plan.name,
    "config": cell.plan.values,
    "parameters": cell.plan.parameter_count,
    "learning_rate": cell.rate,
    "valid_mean": compute_mean([trial.valid_score for trial in finished]),
    "test_mean": compute_mean(test_scores),
    "test_std": statistics.stdev(test_scores) if finished[1:] else None,
    "training_seconds": compute_mean([result["seconds"] for result in results]),
    "training_steps": compute_mean([result["step"] for result in results]),
    "state_bytes": cell.plan.state_bytes,
    "step_seconds": cell.plan.step_seconds,
    "runs": [
      {
        "directory": trial.outcome.point.name,
        "learning_rate": trial.rate,
        "seed": trial.outcome.point.seed,
        "valid": trial.valid_score,
        "test": trial.test_score,
        "status": trial.outcome.status if trial.error else "finished",
        "error": trial.error,
      }
      for trial in cell.trials
    ],
  }


def _format_number(value: float | None, spec: str = ".4g", scale: float = 1) -> str:
  return "" if value is None else format(value * scale, spec)


def _format_test_score(cell: CellTrials, entry: JsonDict, seed_count: int) -> str:
  if entry["test_mean"] is None:
    return "failed" if cell.is_complete else "pending"
  text = _format_number(entry["test_mean"])
  if entry["test_std"] is not None:
    text += f" ± {entry['test_std']:.2g}"
  count = sum(not trial.error for trial in cell.list_selected())
  return text if count == seed_count else f"{text} ({count} of {seed_count} seeds)"


def _format_row(cell: CellTrials, entry: JsonDict, seed_count: int) -> dict[str, str]:
  return {
    "cell": cell.plan.name,
    "test": _format_test_score(cell, entry, seed_count),
    "validation": _format_number(entry["valid_mean"]),
    "learning rate": _format_number(cell.rate),
    "parameters": f"{cell.plan.parameter_count:,}",
    "training s": _format_number(entry["training_seconds"], ",.1f"),
    "updates": _format_number(entry["training_steps"], ",.0f"),
    "state bytes": _format_number(cell.plan.state_bytes, ",.0f"),
    "step µs": _format_number(cell.plan.step_seconds, ",.0f", 1e6),
  }


def _iterate_notes(plan: Plan, cell: CellTrials) -> Iterator[str]:
  """Yields every reason for which the cell's row could mislead."""
  name, ratio = cell.plan.name, cell.plan.parameter_count / plan.rmc_parameter_count
  if abs(ratio - 1) > _SIZE_TOLERANCE:
    yield f"{name} has {ratio:.2f} times the parameters of rmc."
  if cell.edge and cell.rate is not None:
    yield (
      f"{name} was best at the {'highest' if cell.edge > 0 else 'lowest'} learning "
      "rate tried. Raise --extra_rates to continue the search."
    )
  for trial in cell.trials:
    if trial.error:
      point, status = trial.outcome.point, trial.outcome.status
      yield (
        f"{name} {status} at learning rate {trial.rate:g} with seed {point.seed}: "
        f"{trial.error.partition('; the checkpoints')[0]}"
      )


def _describe_best_run(plan: Plan, entries: Sequence[JsonDict]) -> list[str]:
  """Names the best run of the cell with the best mean, both on validation."""
  select_best = max if plan.higher_is_better else min
  if not (entries := [entry for entry in entries if entry["valid_mean"] is not None]):
    return []
  entry = select_best(entries, key=lambda entry: entry["valid_mean"])
  runs = [run for run in entry["runs"] if not run["error"]]
  directory = select_best(runs, key=lambda run: run["valid"])["directory"]
  return [f"Best on validation: {entry['cell']}, in {directory}"]


def _plot_search(plan: Plan, cells: Sequence[CellTrials], seed: int) -> go.Figure:
  figure = go.Figure()
  for index, cell in enumerate(cells):
    trials = [trial for trial in cell.trials if trial.outcome.point.seed == seed]
    trials.sort(key=lambda trial: trial.rate)
    figure.add_scatter(
      x=[trial.rate for trial in trials],
      y=[trial.valid_score for trial in trials],
      name=cell.plan.name,
      mode="lines+markers",
      line_color=COLORS[index % len(COLORS)],
    )
  return figure.update_layout(
    title=f"validation {html.escape(plan.score)} by learning rate, with seed {seed}",
    xaxis={"title": "learning rate", "type": "log"},
    height=400,
  )


def _render_runs(entries: Sequence[JsonDict]) -> str:
  """Returns a table of all runs, linked to their reports, or logs if they failed."""
  rows, links = [["run", "validation", "test", "status"]], {}
  for entry in entries:
    for run in entry["runs"]:
      name, is_selected = (
        run["directory"],
        run["learning_rate"] == entry["learning_rate"],
      )
      scores = run["valid"], run["test"] if is_selected else None
      rows.append([name, *map(_format_number, scores), run["status"]])
      path = f"logs/{name}.log" if run["error"] else f"{name}/report.html"
      links[name] = urllib.parse.quote(path)
  return render_table(rows, links)


def write_summary(
  directory: RunDir, plan: Plan, cells: Sequence[CellTrials], seeds: Sequence[int]
) -> str:
  """Writes comparison.md, .html and .json, and returns the content of the first."""
  entries = list(map(_summarize_cell, cells))
  rows = [_format_row(*pair, len(seeds)) for pair in zip(cells, entries, strict=True)]
  table = [list(rows[0]), *(list(row.values()) for row in rows)]
  caption = (
    f"{plan.score}, {'higher' if plan.higher_is_better else 'lower'} is better: mean ± "
    f"standard deviation over {len(seeds)} seed(s). Times on {plan.device}; state and "
    "step for one example."
  )
  notes = [note for cell in cells for note in _iterate_notes(plan, cell)]
  if plan.cells[0].step_seconds is None:
    notes.append("State and step need the task's methods for export.")
  if all(cell.is_complete for cell in cells):
    notes += _describe_best_run(plan, entries)

  groups = [([c.plan.name], [t.outcome for t in c.list_selected()]) for c in cells]
  plots = Summary(["cell"], groups, plan.score).make_plots()
  sections = [
    render_paragraph(caption),
    render_table(table),
    *map(render_paragraph, notes),
    *map(render_plot, [*plots, _plot_search(plan, cells, seeds[0])]),
    "<h2>Runs</h2>",
    _render_runs(entries),
  ]
  markdown_rows = [list(map(escape_markdown, row)) for row in table]
  text = "\n".join(
    [
      f"{escape_markdown(caption)}\n",
      format_markdown_table(markdown_rows, align=True),
      *(f"- {escape_markdown(note)}" for note in notes),
    ]
  )
  directory.path.mkdir(parents=True, exist_ok=True)
  directory.write(HTML_FILE, render_page(f"Comparison: {plan.label}", sections))
  directory.write_json(
    JSON_FILE,
    {"score": plan.score, "higher_is_better": plan.higher_is_better, "cells": entries},
  )
  directory.write(MARKDOWN_FILE, f"{text}\n")
  return text

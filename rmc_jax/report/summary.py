"""The opening of a report: the task, the model, the result and the training cost."""

import html
from collections.abc import Iterator
from typing import Any

from rmc_jax.config.keys import select_used_values
from rmc_jax.formatting import format_value
from rmc_jax.report.descriptions import describe_metric, describe_task
from rmc_jax.report.html import render_paragraph, render_table
from rmc_jax.runs.metrics import get_score_name
from rmc_jax.typing import JsonDict

# The keys of result.json that describe the run, with their labels.
_RUN_LABELS = {
  "parameters": "parameters",
  "step": "updates",
  "best_step": "best checkpoint's step",
  "seconds": "training time",
  "on": "hardware",
}


def format_name(name: str) -> str:
  return name.replace("_", " ")


def format_metric(name: str, value: Any) -> str:
  """Formats fractions as percentages, and counts with thousands separators."""
  if isinstance(value, list):
    return ", ".join(format_metric(name, item) for item in value)
  if not isinstance(value, int | float):
    return str(value)
  if name == "seconds":
    return _format_duration(value)
  if describe_metric(name).is_fraction and 0 <= value <= 1:
    return f"{value:.2%}"
  return f"{value:,}" if isinstance(value, int) else format_value(value)


def _format_duration(seconds: float) -> str:
  if seconds < 100:
    return f"{seconds:.1f} s"
  return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def select_test_metrics(result: JsonDict) -> JsonDict:
  return {name: value for name, value in result.items() if name not in _RUN_LABELS}


def format_run_facts(record: JsonDict, result: JsonDict) -> dict[str, str]:
  """Returns the model's name and the training cost, by label."""
  values = select_used_values(record["config"])
  facts = {"core": str(values["model.core"])} if "model.core" in values else {}
  if slot_count := values.get("model.rmc.mem_slots"):
    name = "enhanced RMC" if values.get("model.rmc.enhanced") else "RMC"
    facts["core"] = f"{name}, {slot_count} slot{'s' * (slot_count != 1)}"
  return facts | {
    label: format_metric(key, result[key])
    for key, label in _RUN_LABELS.items()
    if key in result
  }


def get_progress(rows: list[JsonDict]) -> JsonDict:
  """Returns the last logged step and time, under the keys of result.json."""
  last_row = rows[-1] if rows else {}
  return {key: last_row[key] for key in ("step", "seconds") if key in last_row}


def render_summary(
  record: JsonDict, result: JsonDict | None, rows: list[JsonDict]
) -> Iterator[str]:
  """Yields the opening's HTML. `result` is None for an unfinished run."""
  yield render_paragraph(describe_task(record["task"]))
  headline = "The run has not ended, so it has no test result."
  if result:
    name = get_score_name(result)
    headline = f"Test {format_name(name)}: {format_metric(name, result[name])}"
  yield render_paragraph(headline, "headline")
  facts = format_run_facts(record, result or get_progress(rows))
  items = (
    f"<div><dt>{html.escape(label)}</dt><dd>{html.escape(text)}</dd></div>"
    for label, text in facts.items()
  )
  yield f"<dl>{''.join(items)}</dl>"
  if result:
    cells = (
      (format_name(name), format_metric(name, value), describe_metric(name).caption)
      for name, value in select_test_metrics(result).items()
    )
    yield "<h2>Test result</h2>"
    yield render_table([("metric", "value", "description"), *cells])

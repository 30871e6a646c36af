"""Learning curves of one run or several."""

import html
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import plotly.colors
import plotly.graph_objects as go

from rmc_jax.report.descriptions import describe_metric
from rmc_jax.report.html import render_grid, render_paragraph, render_plot
from rmc_jax.report.summary import format_name
from rmc_jax.runs.metrics import STAGE, list_health_names
from rmc_jax.typing import JsonDict

COLORS = plotly.colors.qualitative.D3
_LOG_SCALE_RATIO = 10  # Of the largest value to the smallest.
type Logs = Mapping[str, list[JsonDict]]  # The rows of metrics.jsonl, by run label.


def list_scalar_metrics(rows: list[JsonDict]) -> list[str]:
  """Returns the scalar metrics, except constants of the validation set."""
  names = dict.fromkeys(
    name.removeprefix("valid/")
    for row in rows
    for name, value in row.items()
    if isinstance(value, int | float)
  )

  def has_curve(name: str) -> bool:
    return (
      name in rows[0] or len({row.get(f"valid/{name}") for row in rows} - {None}) > 1
    )

  return [n for n in names if n not in ("step", "seconds") and has_curve(n)]


def fit_axis(name: str, values: Sequence[Any]) -> JsonDict:
  """Returns a Plotly axis whose scale and tick format suit the metric's `values`."""
  values = [v for v in values if isinstance(v, int | float) and math.isfinite(v)]
  low, high = min(values, default=0), max(values, default=0)
  if describe_metric(name).is_fraction and 0 <= low <= high <= 1:
    return {"tickformat": "~%"} | ({"range": [-0.05, 1.05]} if low == high else {})
  if low == high != 0:  # Plotly would show high ± 1, whatever the magnitude.
    return {"range": sorted([0, 2 * high]), "exponentformat": "e"}
  if all(isinstance(value, int) for value in values) and high - low < 10:
    return {"dtick": 1}
  # On a linear axis the first values would flatten the rest. A schedule is linear.
  if low > 0 and high > _LOG_SCALE_RATIO * low and name != "learning_rate":
    decades = math.log10(high / low)
    tick_step = "D2" if decades < 3 else math.ceil(decades / 6)
    return {"type": "log", "dtick": tick_step, "tickformat": "~g"}
  return {"exponentformat": "e"}


def plot_curve(name: str, runs: Logs) -> go.Figure:
  """Plots a metric by step. For a single run, it also marks the stage changes."""
  figure, is_single = go.Figure(), len(runs) == 1
  all_values: list[Any] = []
  for index, (label, rows) in enumerate(runs.items()):
    keys = [key for key in (name, f"valid/{name}") if any(key in row for row in rows)]
    for key in keys:
      is_validation = key != name
      split = "validation" if is_validation else "training"
      steps, values = zip(*((r["step"], r[key]) for r in rows if key in r), strict=True)
      all_values += values
      figure.add_scatter(
        x=steps,
        y=values,
        name=split if is_single else html.escape(label),
        showlegend=is_single or key == keys[-1],
        legendgroup=None if is_single else str(index),
        mode="lines+markers" if is_validation or len(steps) == 1 else "lines",
        marker_size=5,
        opacity=1 if is_single or key == keys[-1] else 0.35,
        line_color=COLORS[(is_validation if is_single else index) % len(COLORS)],
      )
  single_rows = next(iter(runs.values())) if is_single else []
  stage_changes = [
    row["step"]
    for previous, row in itertools.pairwise(single_rows)
    if previous.get(STAGE) != row.get(STAGE)
  ]
  line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
  line |= {"line": {"color": "#999", "width": 1, "dash": "dot"}}
  return figure.update_layout(
    title=html.escape(format_name(name)),
    height=300 if is_single else 290 + 10 * len(runs),
    showlegend=not is_single or len(figure.data) > 1,
    xaxis_title="step",
    yaxis=fit_axis(name, all_values),
    legend={"orientation": "h", "y": 0, "yanchor": "bottom", "yref": "container"},
    shapes=[line | {"x0": step, "x1": step} for step in stage_changes],
  )


def render_curves(runs: Logs, result: JsonDict) -> Iterator[str]:
  """Yields the HTML of every scalar metric's curve, those in `result` first."""
  names = list(
    dict.fromkeys(n for rows in runs.values() for n in list_scalar_metrics(rows))
  )
  names = list(dict.fromkeys([*(name for name in result if name in names), *names]))
  health = {n for rows in runs.values() for row in rows for n in list_health_names(row)}
  legend = ""
  if len(runs) > 1:
    legend = "Validation curves have markers, and their training curves are pale."
  elif STAGE in names:
    legend = "Dotted lines mark the changes of curriculum stage."
  for title, introduction, selected in (
    ("Learning curves", legend, [name for name in names if name not in health]),
    (
      "Slot health",
      "Diagnostics of the memory on training batches.",
      [name for name in names if name in health],
    ),
  ):
    if selected:
      yield f"<h2>{title}</h2>"
      if introduction:
        yield render_paragraph(introduction)
      yield render_grid(
        render_plot(plot_curve(name, runs), describe_metric(name).caption)
        for name in selected
      )

"""Plots of a test metric by group: the result's lists, and `rmc evaluate`'s tables."""

import html
from collections.abc import Iterator, Mapping

import plotly.graph_objects as go

from rmc_jax.formatting import format_value
from rmc_jax.report.curves import COLORS, fit_axis
from rmc_jax.report.descriptions import describe_metric
from rmc_jax.report.html import render_grid, render_plot, render_table
from rmc_jax.report.summary import format_name
from rmc_jax.typing import JsonDict


def render_result_lists(result: JsonDict) -> Iterator[str]:
  """Yields a bar chart of each list named METRIC_by_GROUP.

  The bars are labeled by the list named GROUPs, or else numbered from 1.
  """
  for name, values in result.items():
    metric, separator, group = name.partition("_by_")
    if separator and isinstance(values, list) and len(values) > 1:
      labels = result.get(f"{group}s")
      if not isinstance(labels, list) or len(labels) != len(values):
        labels = list(range(1, len(values) + 1))
      xs = [html.escape(str(label)) for label in labels]
      figure = go.Figure(go.Bar(x=xs, y=values, marker_color=COLORS[0]))
      figure.update_layout(
        title=html.escape(f"{format_name(metric)} by {format_name(group)}"),
        height=260,
        xaxis={"title": html.escape(group), "type": "category", "tickangle": 0},
        xaxis_tickfont_size=10,
        yaxis=fit_axis(name, values),
      )
      plot = render_plot(figure, describe_metric(name).caption)
      yield f'<div style="max-width: 40rem">{plot}</div>'


def render_analyses(analyses: Mapping[str, list[JsonDict]]) -> Iterator[str]:
  """Yields each table, and a plot of its last column against its first."""
  for title, rows in analyses.items():
    first, *_, last = rows[0]
    xs, ys = ([row[column] for row in rows] for column in (first, last))
    if isinstance(xs[0], str):
      figure = go.Figure(go.Bar(x=list(map(html.escape, xs)), y=ys))
      figure.update_xaxes(type="category")
    else:
      figure = go.Figure(go.Scatter(x=xs, y=ys, mode="lines+markers"))
      figure.update_xaxes(fit_axis(first, xs))
    figure.update_yaxes(fit_axis(last, ys))
    figure.update_layout(
      xaxis_title=html.escape(first), yaxis_title=html.escape(last), height=300
    )
    cells = [list(rows[0]), *(list(map(format_value, row.values())) for row in rows)]
    caption = f'The table\'s column "{last}", by {first}.'
    yield f"<h2>{html.escape(title)}</h2>"
    yield render_grid([render_table(cells), render_plot(figure, caption)])

"""A sweep's summary table and plots."""

import dataclasses
import html
import statistics
from collections.abc import Sequence

import plotly.graph_objects as go

from rmc_jax.errors import UsageError, find_closest_match
from rmc_jax.formatting import format_value
from rmc_jax.report.curves import COLORS
from rmc_jax.runs.metrics import get_score_name
from rmc_jax.sweep.groups import Outcome, group_outcomes


@dataclasses.dataclass(frozen=True)
class Summary:
  """The outcomes of a sweep, in groups that differ only in their seeds.

  Attributes:
    keys: the config keys that distinguish the groups.
    groups: each group's values for `keys`, and its outcomes.
    metric: the entry of result.json to compare.
  """

  keys: Sequence[str]
  groups: Sequence[tuple[Sequence[str], list[Outcome]]]
  metric: str

  @classmethod
  def from_outcomes(cls, outcomes: Sequence[Outcome], metric: str | None) -> Summary:
    """Compares `metric`, or the task's score if it is None."""
    names = {
      name
      for outcome in outcomes
      for name, value in (outcome.result or {}).items()
      if isinstance(value, int | float)
    }
    if metric is None:
      scores = (get_score_name(o.result) for o in outcomes if o.result)
      metric = next((name for name in scores if name in names), "seconds")
    elif names and metric not in names:
      match = find_closest_match(metric, names)
      raise UsageError(f"no result has the metric {metric!r}; did you mean {match!r}?")
    return cls(*group_outcomes(outcomes), metric)

  def _get_test_scores(self, outcomes: list[Outcome]) -> list[float]:
    results = (outcome.result or {} for outcome in outcomes)
    return [result[self.metric] for result in results if self.metric in result]

  def make_table(self) -> list[list[str]]:
    """Returns the header and the rows. Means exclude the runs without a result."""
    metric = self.metric
    seeds = sorted({o.point.seed for _, outcomes in self.groups for o in outcomes})
    aggregates = ("valid mean", f"test {metric}, mean", "std. dev.")
    rows = [[*self.keys, *aggregates, *(f"seed {seed}" for seed in seeds), "minutes"]]
    for values, outcomes in self.groups:
      scores = self._get_test_scores(outcomes)
      valid_scores = [
        v for o in outcomes if (v := o.get_best_validation(metric)) is not None
      ]
      minutes = [o.result["seconds"] / 60 for o in outcomes if o.result]
      by_seed = {o.point.seed: (o.result or {}).get(metric, o.status) for o in outcomes}
      rows.append(
        [
          *values,
          *(
            format_value(statistics.fmean(xs)) if xs else ""
            for xs in (valid_scores, scores)
          ),
          f"{statistics.stdev(scores):.2g}" if len(scores) > 1 else "",
          *(format_value(by_seed.get(seed, "")) for seed in seeds),
          f"{statistics.fmean(minutes):.1f}" if minutes else "",
        ]
      )
    return rows

  def make_plots(self) -> list[go.Figure]:
    """Plots each seed's test metric with their mean, and the validation curves."""
    scores, curves = go.Figure(), go.Figure()
    for index, (values, outcomes) in enumerate(self.groups):
      name = html.escape(", ".join(values)) or "all runs"
      color, test_scores = (
        COLORS[index % len(COLORS)],
        self._get_test_scores(outcomes),
      )
      for points, marker in (
        (test_scores, {"size": 8, "opacity": 0.7}),
        (
          test_scores and [statistics.fmean(test_scores)],
          {"size": 20, "symbol": "line-ns-open"},
        ),
      ):
        marker |= {"color": color}
        scores.add_scatter(
          x=points, y=[name] * len(points), name=name, mode="markers", marker=marker
        )
      for run_index, outcome in enumerate(o for o in outcomes if o.validations):
        curves.add_scatter(
          x=[row["step"] for row in outcome.validations],
          y=[row.get(f"valid/{self.metric}") for row in outcome.validations],
          name=name,
          legendgroup=name,
          showlegend=not run_index,
          mode="lines",
          line_color=color,
        )
    metric, keys = html.escape(self.metric), html.escape(", ".join(self.keys))
    scores.update_layout(
      title=f"test {metric}: each seed, and their mean",
      height=150 + 32 * len(self.groups),
      showlegend=False,
      yaxis={"type": "category", "autorange": "reversed"},
    )
    curves.update_layout(
      title=f"validation {metric}", xaxis_title="step", legend_title=keys, height=450
    )
    return [scores, curves]

"""Rewrites the tables and curves of docs/results.md from the committed runs.

Each is requested by a comment, and replaces the lines after it up to a blank line:

  <!-- runs: Label = GROUP; ... -->          a row for each run
  <!-- groups: Label = GROUP; ... -->        a row for each group, with every seed
  <!-- grid: Label = DIRECTORY; ... -->      a row for each, with its groups as columns
  <!-- tasks: Label = GROUP; ... -->         a row of bAbI's errors for each run
  <!-- curves NAME: Label = GROUP; ... -->   validation curves, in docs/figures/NAME.svg
  <!-- keys: Label = DIRECTORY; ... -->      recall's accuracy by size and key count
  <!-- capacity NAME: Label = DIRECTORY; ... -->   the most keys recalled, as a figure
"""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rmc_jax.formatting import format_markdown_table
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks.cores import make_core
from rmc_jax.tasks.registry import BUILT_IN_TASKS
from rmc_jax.typing import JsonDict

ROOT = Path(__file__).parent
PAGE = ROOT.parent / "docs" / "results.md"
_DIRECTIVE = re.compile(r"^(<!-- (\w+) ?(\w*): ([^>]*) -->\n)(?:.+\n)*", re.M)
_RECALL_THRESHOLD = 95  # The accuracy from which a key count is within capacity.
Groups = dict[str, str]


def _list_runs(group: str) -> list[RunDir]:
  directories = sorted(ROOT.glob(f"{group}/seed*"), key=lambda path: int(path.name[4:]))
  if not directories:
    raise SystemExit(f"results/{group} has no runs")
  return list(map(RunDir, directories))


def _read_result(run: RunDir) -> JsonDict:
  return run.read_result() or {}


def _get_metric(run: RunDir) -> tuple[str, int]:
  """Returns the name of the metric to publish, and the factor to multiply it by."""
  task = BUILT_IN_TASKS[run.read_record()["task"]]
  return (task.percent_metric, 100) if task.percent_metric else (task.score, 1)


def _read_scores(run: RunDir) -> tuple[float, float]:
  """Returns the validation and test scores of the best checkpoint on validation."""
  result, (metric, scale) = _read_result(run), _get_metric(run)
  (best,) = (row for row in run.read_metrics() if row["step"] == result["best_step"])
  return best[f"valid/{metric}"] * scale, result[metric] * scale


def _format_score(score: float) -> str:
  return f"{score:.1f}" if score < 1000 else f"{score:,.0f}"


def _format_cost(results: list[JsonDict]) -> list[str]:
  minutes = statistics.median(result["seconds"] for result in results) / 60
  first = results[0]
  return [
    f"{first['parameters']:,}",
    f"{first['step']:,}",
    f"{minutes:.1f}, {first['on']}",
  ]


def _describe_core(run: RunDir) -> str:
  """Returns whether an RMC is the paper's or enhanced and its slots, or else ""."""
  model = run.read_record()["config"]["model"]
  if model["core"] != "rmc":
    return ""
  variant = "enhanced" if model["rmc"]["enhanced"] else "paper's"
  return f"{variant}, {model['rmc']['mem_slots']}"


def _make_run_rows(groups: Groups) -> Iterator[list[str]]:
  yield [
    "",
    "RMC, slots",
    "Seed",
    "Validation",
    "Test",
    "Parameters",
    "Updates",
    "Minutes",
  ]
  for label, group in groups.items():
    for run in _list_runs(group):
      seed = f"[{run.path.name[4:]}](../results/{group}/{run.path.name})"
      valid, test = _read_scores(run)
      yield [
        label,
        _describe_core(run),
        seed,
        _format_score(valid),
        f"**{_format_score(test)}**",
        *_format_cost([_read_result(run)]),
      ]


def _make_group_rows(groups: Groups) -> Iterator[list[str]]:
  yield [
    "",
    "RMC, slots",
    "Test",
    "By seed, from 0",
    "Parameters",
    "Updates",
    "Minutes",
  ]
  for label, group in groups.items():
    runs = _list_runs(group)
    scores = [_read_scores(run)[1] for run in runs]
    deviation = f" ± {_format_score(statistics.stdev(scores))}" if scores[1:] else ""
    yield [
      f"[{label}](../results/{group})",
      _describe_core(runs[0]),
      f"**{_format_score(statistics.fmean(scores))}**{deviation}",
      " ".join(map(_format_score, scores)),
      *_format_cost(list(map(_read_result, runs))),
    ]


def _make_task_rows(groups: Groups) -> Iterator[list[str]]:
  runs = [(label, run) for label, group in groups.items() for run in _list_runs(group)]
  yield ["Task", *map(str, _read_result(runs[0][1])["tasks"])]
  for label, run in runs:
    errors = _read_result(run)["error_by_task"]
    yield [f"{label}, seed {run.path.name[4:]}", *(f"{100 * e:.1f}" for e in errors)]


def _make_grid_rows(directories: Groups) -> Iterator[list[str]]:
  first = ROOT / next(iter(directories.values()))
  columns = sorted(path.name for path in first.iterdir())
  yield ["", *(column.replace("-", " ") for column in columns)]
  for label, directory in directories.items():
    cells = []
    for group in (f"{directory}/{column}" for column in columns):
      mean = statistics.fmean(_read_scores(run)[1] for run in _list_runs(group))
      cells.append(f"[{mean:.1f}](../results/{group})")
    yield [label, *cells]


class _RecallModel(NamedTuple):
  """One size of a core, with its runs by key count."""

  state_size: int
  runs: dict[int, RunDir]

  def find_capacity(self) -> int:
    """Returns the most keys that it recalls. Any model can hold one."""
    scores = {keys: _read_scores(run)[1] for keys, run in self.runs.items()}
    return max((k for k in scores if scores[k] >= _RECALL_THRESHOLD), default=1)


def _list_recall_models(directory: str) -> list[_RecallModel]:
  """Reads the runs DIRECTORY/SIZE/KEYS/seed0, in the order of their state sizes."""
  models: dict[int, dict[int, RunDir]] = {}
  for run in map(RunDir, ROOT.glob(f"{directory}/*/*/seed0")):
    config = run.read_record()["config"]
    state_size = make_core(ConfigDict(config["model"])).initial_state(float).size
    models.setdefault(state_size, {})[config["data"]["num_keys"]] = run
  return [_RecallModel(size, models[size]) for size in sorted(models)]


def _make_key_rows(directories: Groups) -> Iterator[list[str]]:
  models = [
    (label, model)
    for label, directory in directories.items()
    for model in _list_recall_models(directory)
  ]
  key_counts = sorted({keys for _, model in models for keys in model.runs})
  yield ["", "State size", "Parameters", *(f"{keys} keys" for keys in key_counts)]
  for label, (state_size, runs) in models:
    cells = {
      keys: f"[{_read_scores(run)[1]:.1f}](../results/{run.path.relative_to(ROOT)})"
      for keys, run in runs.items()
    }
    parameter_count = _read_result(runs[max(runs)])["parameters"]
    sizes = f"{state_size:,}", f"{parameter_count:,}"
    yield [label, *sizes, *(cells.get(keys, "") for keys in key_counts)]


_TABLES = {
  "runs": _make_run_rows,
  "groups": _make_group_rows,
  "grid": _make_grid_rows,
  "tasks": _make_task_rows,
  "keys": _make_key_rows,
}


def _plot_curves(figure: Any, groups: Groups) -> None:
  axes = figure.subplots()
  for number, (label, group) in enumerate(groups.items()):
    for index, run in enumerate(_list_runs(group)):
      rows, (metric, scale) = run.read_metrics(), _get_metric(run)
      axes.plot(
        [100 * row["step"] / rows[-1]["step"] for row in rows],
        [row[f"valid/{metric}"] * scale for row in rows],
        color=f"C{number}",
        linewidth=1.2,
        label=None if index else label,
      )
  axes.set(xlabel="% of the run's updates", ylabel=f"validation {metric}")


def _plot_capacity(figure: Any, directories: Groups) -> None:
  by_state, by_parameters = figure.subplots(1, 2, sharey=True)
  for marker, (label, directory) in zip("osD^v", directories.items(), strict=False):
    models = _list_recall_models(directory)
    capacities = [model.find_capacity() for model in models]
    sizes = [model.state_size for model in models]
    counts = [_read_result(m.runs[max(m.runs)])["parameters"] for m in models]
    by_state.loglog(sizes, capacities, marker=marker, label=label, base=2)
    by_parameters.semilogx(counts, capacities, marker=marker)
  by_state.set(xlabel="state size, floats", ylabel="most keys recalled")
  by_parameters.set(xlabel="parameters")
  for axis in (by_state.xaxis, by_state.yaxis):
    axis.set_major_formatter("{x:g}")


# Each figure's function and alternative text.
_FIGURES = {
  "curves": (_plot_curves, "Validation curves of every run"),
  "capacity": (_plot_capacity, "The most keys that each core recalls, by its size"),
}


def _save_plot(kind: str, name: str, groups: Groups) -> None:
  import matplotlib.figure

  figure = matplotlib.figure.Figure((7.5, 3.2), layout="constrained")
  _FIGURES[kind][0](figure, groups)
  for axes in figure.axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
  figure.legend(loc="outside right center", frameon=False)
  with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
    figure.savefig(PAGE.parent / "figures" / f"{name}.svg", metadata={"Date": None})


def render_page(page: str, save_plots: bool = False) -> str:
  """Returns `page` with its tables regenerated. `save_plots` also writes the SVGs."""

  def replace_directive(directive: re.Match[str]) -> str:
    comment, kind, name, group_list = directive.groups()
    pairs = (part.rpartition("=") for part in group_list.split(";"))
    groups = {label.strip(): group.strip() for label, _, group in pairs}
    if kind in _FIGURES:
      if save_plots:
        _save_plot(kind, name, groups)
      return f"{comment}![{_FIGURES[kind][1]}](figures/{name}.svg)\n"
    return comment + format_markdown_table(_TABLES[kind](groups))

  return _DIRECTIVE.sub(replace_directive, page)


if __name__ == "__main__":
  PAGE.write_text(render_page(PAGE.read_text("utf-8"), save_plots=True), "utf-8")

"""The implementations and cases of `benchmarks.speed`, and its table."""

import statistics
from typing import NamedTuple

from benchmarks.shapes import MAIN
from rmc_jax.formatting import format_markdown_table

HEADINGS = {
  "backward": "Forward and backward, ms",
  "forward": "Forward only, ms",
  "step": "One step at batch 1, ms",
}
# The flags of each PyTorch process, by device.
TORCH_FLAGS = {
  "cpu": {
    "PyTorch, eager": (),
    "PyTorch, compiled": ("--compile",),
    "PyTorch, eager, a process per core": ("--per_core",),
    "PyTorch, compiled, a process per core": ("--compile", "--per_core"),
  },
  "cuda": {
    "PyTorch, eager": (),
    "PyTorch, compiled, CUDA graph": ("--compile", "--cuda_graph"),
  },
}
SONNET = "Sonnet"
OUR_PROCESSES = ("trainer", "library")


class OurCase(NamedTuple):
  """A case's process, the key of `HEADINGS` that it belongs to, and its row label."""

  process: str
  kind: str
  label: str


CASES = {
  "trainer": OurCase("trainer", "backward", "trainer's update, Adam included"),
  "unroll": OurCase("library", "backward", "`unroll` under `jax.grad`"),
  "layer": OurCase("library", "backward", "`RMC` under `jax.grad`"),
  "nnx": OurCase("library", "backward", "`nnx.RMC` under `nnx.grad`"),
  "cell": OurCase("library", "backward", "the cell under `nn.RNN`"),
  "lstm": OurCase("library", "backward", "`LSTMCell` of equal size"),
  "matmul": OurCase("library", "backward", "the matmuls alone"),
  "forward": OurCase("library", "forward", "`unroll`"),
  "step": OurCase("library", "step", "`step`, jitted"),
}
Trial = tuple[str, str]  # A process and its case.
# Each trial's fastest "seconds", the seconds of its "first" call, and its "peak" MiB.
Timings = dict[Trial, dict[str, float]]


def render_table(results: dict[str, Timings]) -> str:
  """Returns a Markdown table of times, with speedups over the fastest PyTorch."""
  trials = list(dict.fromkeys(trial for t in results.values() for trial in t))
  rows = [["", *results, "mean"]]

  def add_rows(title: str, selected: list[Trial], field: str) -> None:
    rows.append([f"**{title}**", *[""] * (len(results) + 1)])
    for trial in selected:
      is_ours = trial[0] in OUR_PROCESSES
      rows.append([CASES[trial[1]].label if is_ours else trial[0]])
      speedups = {}
      for shape, timings in results.items():
        value = timings[trial][field] * (1e3 if field == "seconds" else 1)
        rows[-1].append(f"{value:.0f}" if value >= 100 else f"{value:.3g}")
        if is_ours and field == "seconds" and (peer := _find_best(timings, trial)):
          speedups[shape] = peer / timings[trial][field]
          rows[-1][-1] += f" ({speedups[shape]:.2f}x)"
      rows[-1].append(_format_mean(speedups))

  for kind, title in HEADINGS.items():
    add_rows(title, [trial for trial in trials if _get_kind(trial) == kind], "seconds")
  gradients = [t for t in trials if t[1] in ("backward", "trainer", "unroll")]
  add_rows("First backward call, s", gradients, "first")
  # The memory of one process says nothing about that of several.
  add_rows("Peak memory, MiB", [t for t in gradients if "per core" not in t[0]], "peak")
  return format_markdown_table(rows)


def _get_kind(trial: Trial) -> str:
  return CASES[trial[1]].kind if trial[0] in OUR_PROCESSES else trial[1]


def _find_best(timings: Timings, ours: Trial) -> float | None:
  """Returns the seconds of the fastest PyTorch that does the work of `ours`."""
  return min(
    (
      timing["seconds"]
      for (process, case), timing in timings.items()
      if process.startswith("PyTorch") and case == _get_kind(ours)
    ),
    default=None,
  )


def _format_mean(speedups: dict[str, float]) -> str:
  """The geometric mean over all timed shapes, if they include the main ones."""
  if not MAIN.keys() <= speedups.keys():
    return ""
  return f"**{statistics.geometric_mean(speedups.values()):.2f}x**"

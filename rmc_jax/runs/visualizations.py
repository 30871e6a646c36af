"""A task's visualizations, and their serialization to exhibits.json."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rmc_jax.core import Trace
from rmc_jax.typing import JsonDict

MAX_STEPS = 60  # Per example. Later steps are truncated, to limit the page size.
_MAX_UNITS = 128  # Per slot.


class Points(NamedTuple):
  """The objects of a ranking question, one for each step.

  Attributes:
    vectors: [T, D].
    labels: the label of each point.
    reference: the index of the point from which distances are measured.
    answer: the index of the correct answer.
  """

  vectors: np.ndarray
  labels: Sequence[str]
  reference: int
  answer: int


class TraceExample(NamedTuple):
  """One example in the attention explorer.

  Attributes:
    title: its name in the menu.
    inputs: a short label for each step's input.
    trace: of this example alone, with no batch axis.
    images: each step's input as an image, [T, rows, columns, 3], from 0 to 1.
    points: for a ranking question.
  """

  title: str
  inputs: Sequence[str]
  trace: Trace
  images: np.ndarray | None = None
  points: Points | None = None


class Visualizations(NamedTuple):
  """Examples for the explorer, and GIF files' content and tables by title."""

  examples: Sequence[TraceExample] = ()
  animations: Mapping[str, bytes] = {}
  tables: Mapping[str, Sequence[Sequence[str]]] = {}

  def to_json(self) -> JsonDict:
    return {
      "examples": list(map(_serialize_example, self.examples)),
      "tables": dict(self.tables),
      "animations": {
        k: base64.b64encode(v).decode() for k, v in self.animations.items()
      },
    }


def _to_rounded_list(array: Any, decimals: int) -> Any:
  return np.nan_to_num(np.asarray(array, float)).round(decimals).tolist()


def _project_points(points: Points) -> JsonDict:
  """Returns 2D positions that preserve each point's distance from the reference."""
  offsets = points.vectors - points.vectors[points.reference]
  if offsets.shape[1] <= 2:
    plane = np.pad(offsets, ((0, 0), (0, 1)))[:, :2]
  else:  # A linear projection would overlap them, so the angle encodes the step.
    angles = np.linspace(0, 2 * np.pi, len(offsets), endpoint=False)
    plane = (
      np.c_[np.sin(angles), np.cos(angles)] * np.linalg.norm(offsets, axis=1)[:, None]
    )
  indices = {"reference": int(points.reference), "answer": int(points.answer)}
  return {
    "places": _to_rounded_list(plane, 3),
    "labels": list(points.labels),
    **indices,
  }


def _describe_addressing(trace: Trace, step_count: int) -> JsonDict:
  """Returns the input rows' attention, and each head's mean input gate [T, H, N]."""
  if trace.read_attention is None:
    return {}
  addressing = {"reads": _to_rounded_list(trace.read_attention[:step_count], 3)}
  if trace.input_gate is not None:
    gates = np.broadcast_to(trace.input_gate, trace.memory.shape)[:step_count]
    heads = gates.reshape(*gates.shape[:2], trace.attention.shape[-3], -1)
    addressing["writes"] = _to_rounded_list(heads.mean(-1).swapaxes(1, 2), 3)
  return addressing


def _serialize_example(example: TraceExample) -> JsonDict:
  steps, trace = min(len(example.inputs), MAX_STEPS), example.trace
  maps = {
    "memory": trace.memory,
    "input gate": trace.input_gate,
    "forget gate": trace.forget_gate,
    "output gate": trace.output_gate,
  }
  return {
    "title": example.title,
    "inputs": list(example.inputs[:steps]),
    "attention": _to_rounded_list(trace.attention[:steps], 3),
    **_describe_addressing(trace, steps),
    "width": trace.memory.shape[-1],
    "maps": {
      name: _to_rounded_list(values[:steps, :, :_MAX_UNITS], 2)
      for name, values in maps.items()
      if values is not None
    },
    "images": None
    if example.images is None
    else _to_rounded_list(255 * example.images[:steps], 0),
    "points": example.points and _project_points(example.points),
  }

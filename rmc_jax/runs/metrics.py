"""The structure of result.json and of the rows of metrics.jsonl.

A result starts with the task's score. A row has the step, the seconds, the task's
training metrics, the learning rate, slot health and any validation metrics, in that
order. Readers rely on these orders, so they need no list of metric names.
"""

import itertools

import numpy as np

from rmc_jax.typing import JsonDict, Metrics

STAGE = "stage"  # A curriculum's stage, which the progress bar and the curves show.
_LEARNING_RATE = "learning_rate"
_VALIDATION_PREFIX = "valid/"


def to_json_values(metrics: Metrics) -> JsonDict:
  """Converts arrays to numbers and lists."""
  return {name: np.asarray(value).tolist() for name, value in metrics.items()}


def make_row(
  *,
  step: int,
  seconds: float,
  training: Metrics,
  learning_rate: float,
  health: Metrics,
  validation: Metrics,
) -> JsonDict:
  """Returns a row of metrics.jsonl."""
  row = {"step": step, "seconds": seconds, **training}
  row.pop(_LEARNING_RATE, None)  # It must come last, to delimit slot health.
  row |= {_LEARNING_RATE: learning_rate, **health}
  row |= {_VALIDATION_PREFIX + name: value for name, value in validation.items()}
  return to_json_values(row)


def is_validation(row: JsonDict) -> bool:
  """Returns whether a row has validation metrics."""
  return any(name.startswith(_VALIDATION_PREFIX) for name in row)


def list_health_names(row: JsonDict) -> list[str]:
  """Returns the names of a row's slot health metrics."""
  names = list(itertools.dropwhile(lambda name: name != _LEARNING_RATE, row))
  return [name for name in names[1:] if not name.startswith(_VALIDATION_PREFIX)]


def make_result(metrics: Metrics, score_name: str) -> JsonDict:
  """Returns test metrics for result.json, with the score first."""
  names = sorted(metrics, key=lambda name: name != score_name)
  return to_json_values({name: metrics[name] for name in names})


def get_score_name(result: JsonDict) -> str:
  """Returns the name of the task's score."""
  return next(iter(result))

"""The report's confusion matrix and residuals, as rows of text."""

import collections
from collections.abc import Sequence

import numpy as np

from rmc_jax.formatting import format_value

_MAX_MATRIX_CLASSES = 50
_RESIDUAL_BINS = 10

type Tables = dict[str, list[list[str]]]


def tabulate_confusion(
  classes: Sequence[object], targets: np.ndarray, predictions: np.ndarray
) -> Tables:
  """Counts pairs of class indices. The index `len(classes)` is an unknown class."""
  names = [*map(str, classes), "(not in training)"]
  counts = collections.Counter(zip(targets.tolist(), predictions.tolist(), strict=True))
  if len(classes) > _MAX_MATRIX_CLASSES:
    errors = [(a, b, n) for (a, b), n in counts.most_common() if a != b]
    rows = [[names[a], names[b], str(n)] for a, b, n in errors[:_MAX_MATRIX_CLASSES]]
    return {"Most frequent test errors": [["actual", "predicted", "count"], *rows]}
  rows = [
    [names[actual], *(str(counts[actual, index]) for index in range(len(classes)))]
    for actual in range(len(classes) + (len(classes) in targets))
  ]
  return {"Test confusion matrix": [["actual \\ predicted", *names[:-1]], *rows]}


def tabulate_residuals(targets: np.ndarray, predictions: np.ndarray) -> Tables:
  """Summarizes target minus prediction, in bins of equal size by prediction."""
  rows = [["mean prediction", "count", "mean", "rmse", "5%", "median", "95%"]]
  bin_count = min(_RESIDUAL_BINS, len(targets))
  for indices in np.array_split(np.argsort(predictions), bin_count):
    residuals = targets[indices] - predictions[indices]
    values = [predictions[indices].mean(), len(indices), residuals.mean()]
    values += [np.sqrt(np.mean(residuals**2)), *np.percentile(residuals, [5, 50, 95])]
    rows.append(list(map(format_value, values)))
  return {"Test residuals (target minus prediction)": rows}

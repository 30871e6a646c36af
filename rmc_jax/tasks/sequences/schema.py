"""The normalization and categories of the training split, which a run stores."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from etils import epath

from rmc_jax.data.sequences.columns import is_numeric, parse_labels, parse_numbers
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.errors import UsageError
from rmc_jax.files import parse_json

logger = logging.getLogger(__name__)

SCHEMA_FILE = "schema.json"
MAX_CATEGORIES = 10_000
_MAX_DISTINCT_FRACTION = 0.5  # Above it, a text column holds IDs or free text.
_MAX_FORMATTED_INPUTS = 3
_COLUMN_ADVICE = (
  "name the column in --config.data.categorical_columns, --config.data.ignore_columns "
  "or --config.data.time_column"
)


@dataclasses.dataclass(frozen=True)
class Column:
  """How a column becomes floats.

  Attributes:
    name: its name in the table.
    mean: subtracted from a number.
    scale: then divides it.
    has_missing: whether the training split has a missing number.
    categories: the original values of a categorical column, or None for numbers.
  """

  name: str
  mean: float = 0.0
  scale: float = 1.0
  has_missing: bool = False
  categories: list[Any] | None = None

  def encode(self, table: SequenceTable) -> np.ndarray:
    """Returns float64 for each row, which is NaN if the value is missing.

    A number is standardized. A category becomes its index in `categories`, or their
    count if it is not among them.
    """
    name = self.name
    if self.categories is None:
      return (parse_numbers(table, name) - self.mean) / self.scale
    labels = parse_labels(table, name).cast(pa.string())
    indices = pc.index_in(labels, pa.array(self.categories).cast(pa.string()))
    is_unknown = pc.and_(labels.is_valid(), indices.is_null())
    if (row := pc.index(is_unknown, True).as_py()) >= 0:
      count = pc.sum(is_unknown).as_py()
      message = f"{str(labels[row])!r} is not in the training split"
      logger.warning(
        "%s. %d row(s) have an unknown category.",
        table.create_error(row, name, message),
        count,
      )
    indices = pc.if_else(is_unknown, len(self.categories), indices)
    return indices.to_numpy().astype(float)

  def format_value(self, value: float) -> str:
    """Returns the original form of a value of `encode`."""
    if np.isnan(value):
      return "(missing)"
    if self.categories is None:
      return f"{value * self.scale + self.mean:.4g}"
    return str([*self.categories, "(unknown)"][int(value)])


def fit_column(
  table: SequenceTable, name: str, is_training: np.ndarray, is_categorical: bool | None
) -> Column:
  """Returns the statistics of the training rows.

  Args:
    table: the table.
    name: the column.
    is_training: a mask of the rows.
    is_categorical: None to infer it from the training rows.
  """
  column = table.get_column(name)
  is_flat = not pa.types.is_nested(column.type) and not pa.types.is_temporal(
    column.type
  )
  if not is_flat:
    raise UsageError(
      f"{table.source}, column {name!r}: the type {column.type} is not supported. Name "
      "the column in --config.data.ignore_columns or --config.data.time_column"
    )
  is_inferred = is_categorical is None
  if is_inferred:
    is_categorical = not is_numeric(column.filter(is_training))
  if not is_categorical:
    values = parse_numbers(table, name, f". Otherwise {_COLUMN_ADVICE}")[is_training]
    present = values[~np.isnan(values)]
    has_missing = len(present) < len(values)
    if not present.size:
      return Column(name, has_missing=True)
    scale = float(present.std()) if np.ptp(present) else 1.0
    return Column(name, float(present.mean()), scale, has_missing)
  labels = parse_labels(table, name).filter(is_training)
  categories = sorted(pc.unique(labels).drop_null().to_pylist())
  limit = MAX_CATEGORIES
  if is_inferred:
    limit = min(limit, max(20, int(_MAX_DISTINCT_FRACTION * len(labels))))
  if len(categories) > limit:
    advice = _COLUMN_ADVICE if limit < MAX_CATEGORIES else "group its values or omit it"
    raise table.create_error(
      pc.index(column, categories[0]).as_py(),
      name,
      f"{categories[0]!r} is one of {len(categories)} categories in {len(labels)} "
      f"training rows, and the limit is {limit}. To continue, {advice}",
    )
  return Column(name, categories=categories)


@dataclasses.dataclass(frozen=True)
class Schema:
  """All that a model needs to read a table and to name its predictions.

  Attributes:
    inputs: the model's input columns, in order.
    target: the target column. It has `categories` for classification.
    target_level: "sequence" or "step".
    window: the most steps of a training example.
  """

  inputs: Sequence[Column]
  target: Column
  target_level: str
  window: int

  @classmethod
  def read(cls, directory: epath.PathLike) -> Self:
    file = epath.Path(directory) / SCHEMA_FILE
    fields = parse_json(file, file.read_bytes())
    try:
      inputs = [Column(**column) for column in fields.pop("inputs")]
      return cls(inputs, Column(**fields.pop("target")), **fields)
    except (AttributeError, KeyError, TypeError) as error:
      raise UsageError(f"{file} is corrupt: {error!r}") from None

  def to_json(self) -> str:
    return json.dumps(dataclasses.asdict(self), indent=2) + "\n"

  def format_step(self, values: np.ndarray) -> str:
    """Returns the first inputs of a row of `encode_inputs` as text."""
    pairs = zip(self.inputs[:_MAX_FORMATTED_INPUTS], values, strict=False)
    return ", ".join(column.format_value(value) for column, value in pairs)

  def encode_inputs(self, table: SequenceTable) -> np.ndarray:
    """Returns float32 [rows, inputs]."""
    inputs = np.empty((len(table.columns), len(self.inputs)), np.float32)
    for index, column in enumerate(self.inputs):
      inputs[:, index] = column.encode(table)
    return inputs

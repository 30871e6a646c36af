"""Trains a cell on a user's sequences, and predicts in the original labels or units."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyarrow as pa
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.data.sequences.reading import read_sequences
from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.runs.visualizations import MAX_STEPS, TraceExample, Visualizations
from rmc_jax.tasks.cores import make_core, trace_core, trace_examples
from rmc_jax.tasks.readout import Readout
from rmc_jax.tasks.sequences import dataset, diagnostics
from rmc_jax.tasks.sequences.batches import iterate_batches, make_evaluation_windows
from rmc_jax.tasks.sequences.config import check_sequences_config
from rmc_jax.tasks.sequences.dataset import Batch, Split
from rmc_jax.tasks.sequences.encoder import ColumnEncoder
from rmc_jax.tasks.sequences.schema import SCHEMA_FILE, Schema
from rmc_jax.tasks.sequences.splits import Spans, get_sequence_spans, make_windows
from rmc_jax.tasks.step_classification import StepClassification, StepClassifier
from rmc_jax.train.protocols import AxisLabels
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_choice

_EPOCHS = 30
_MIN_STEPS, _MAX_STEPS = 2000, 10_000
# Automatic input noise is 1, and less with more sequences or fewer inputs than these.
_NOISE_SEQUENCE_COUNT, _NOISE_INPUT_COUNT = 300, 9
_OFFSET_NOISE_RATIO = 0.5
_EXAMPLE_COUNT = 4


class Sequences(StepClassification):
  """Classification or regression, with a target for each sequence or each step.

  Args:
    config: from `sequences_config`. A `num_steps` of 0 is replaced, in place, by a
      number that fits the size of the training split.
    tables: the result of `from_arrays`, or a dict of those with "train" and any of
      "valid" and "test". By default `config.data.path` is read.
    schema: that of a trained run. With it, only evaluation needs data.
  """

  name = "sequences"
  percent_metric = "accuracy"

  def __init__(
    self,
    config: ConfigDict,
    tables: SequenceTable | Mapping[str, SequenceTable] | None = None,
    schema: Schema | None = None,
  ) -> None:
    check_sequences_config(config)
    core = make_core(config.model)
    self._config = config
    self._tables = {"train": tables} if isinstance(tables, SequenceTable) else tables
    self.schema = schema or self._prepared[0]
    self._classes = self.schema.target.categories
    self.higher_is_better = self._classes is not None
    self.score = "accuracy" if self._classes else "rmse"
    columns = self.schema.inputs
    self.model = StepClassifier(
      ColumnEncoder(
        config.model.embedding_size,
        tuple(len(column.categories or ()) for column in columns),
        tuple(index for index, column in enumerate(columns) if column.has_missing),
      ),
      core,
      Readout(len(self._classes) if self._classes else 1, **config.model.readout),
      input_skip=self.schema.target_level == "step",
    )
    if not config.num_steps:
      spans = self._splits["train"].spans
      example_count = np.ceil(spans.lengths / self.schema.window).sum()
      step_count = round(_EPOCHS * example_count / config.batch_size, -3)
      config.num_steps = int(np.clip(step_count, _MIN_STEPS, _MAX_STEPS))

  @classmethod
  def from_run(cls, config: ConfigDict, workdir: epath.Path) -> Self:
    return cls(config, schema=Schema.read(workdir))

  @functools.cached_property
  def _prepared(self) -> tuple[Schema, dict[str, Split]]:
    data = self._config.data
    return dataset.prepare_splits(self._tables or dataset.read_tables(data), data)

  @property
  def _splits(self) -> dict[str, Split]:
    return self._prepared[1]

  @functools.cached_property
  def _training_windows(self) -> Spans:
    """Overlapping windows that have a target. Each scores all of its rows."""
    split, size = self._splits["train"], self.schema.window
    windows = make_windows(split.spans, size, max(1, size // 16))
    counts = np.r_[0, np.cumsum(~np.isnan(split.targets))]
    windows = windows.select(counts[windows.ends] > counts[windows.starts])
    return windows._replace(first_scored=windows.starts)

  @property
  def _is_sequence_classification(self) -> bool:
    return self._classes is not None and self.schema.target_level == "sequence"

  def _get_input_noise(self) -> float:
    if (noise := self._config.model.input_noise) >= 0:
      return noise
    if not self._is_sequence_classification:
      return 0.0  # Noise would bias a regression, and blur a step's own input.
    sequence_count = len(self._splits["train"].spans.starts)
    redundancy = min(1, len(self.schema.inputs) / _NOISE_INPUT_COUNT) ** 0.5
    return redundancy * min(1, _NOISE_SEQUENCE_COUNT / sequence_count)

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    return self.init_params(key), Stream()

  def feed(self, step: int, examples: range, batch_size: int) -> Batch:
    windows = self._training_windows
    rng = np.random.default_rng((self._config.seed, step))
    indices = rng.integers(len(windows.starts), size=batch_size)[np.asarray(examples)]
    return self._splits["train"].make_batch(windows.select(indices), self.schema.window)

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: Batch
  ) -> Batch:
    """Adds Gaussian noise to the numeric inputs: for each step, and as an offset."""
    if not (deviation := self._get_input_noise()):
      return fed
    is_number = np.array([not column.categories for column in self.schema.inputs])
    shape = fed.inputs.shape[1] + 1, fed.inputs.shape[2]

    def sample_noise(key: jax.Array) -> jax.Array:
      normal_key, scale_key = jax.random.split(key)
      noise = jax.random.normal(normal_key, shape)
      # Scales near 0 keep inputs like those of evaluation in the training data.
      noise *= jax.random.uniform(scale_key, maxval=2)
      return noise[1:] + _OFFSET_NOISE_RATIO * noise[:1]

    noise = jax.vmap(sample_noise)(keys)
    return fed._replace(inputs=fed.inputs + noise * (deviation * is_number)[None, None])

  def _compute_outputs(
    self, params: PyTree, inputs: Any, keys: jax.Array | None = None
  ) -> jax.Array:
    """Returns logits or standardized values [batch, T, outputs] for encoded inputs."""
    state = self.first_state(len(inputs))
    return self.apply_model(params, state, inputs, None, keys)[1]

  def _score_outputs(self, outputs: jax.Array, row_targets: Any) -> Loss:
    is_scored = ~jnp.isnan(row_targets)
    targets, count = jnp.nan_to_num(row_targets), is_scored.sum()
    if self._classes is None:
      errors = jnp.where(is_scored, outputs[..., 0] - targets, 0)
      absolute_error = Mean(jnp.abs(errors).sum(), count)
      return Loss(jnp.square(errors).sum(), count, {"mae": absolute_error})
    labels = jax.nn.one_hot(targets.astype(int), len(self._classes))
    losses = optax.softmax_cross_entropy(outputs, labels)
    accuracy = Mean((is_scored & (outputs.argmax(-1) == targets)).sum(), count)
    return Loss(jnp.where(is_scored, losses, 0).sum(), count, {"accuracy": accuracy})

  def loss(self, params: PyTree, batch: Batch, keys: jax.Array | None = None) -> Loss:
    """Also trains each prefix of a sequence on its class, as a regularizer."""
    outputs = self._compute_outputs(params, batch.inputs, keys)
    loss = self._score_outputs(outputs, batch.targets)
    if not self._is_sequence_classification:
      return loss
    lengths = batch.lengths[:, None]
    labels = jnp.nansum(batch.targets, 1, keepdims=True).astype(int)
    losses = optax.softmax_cross_entropy_with_integer_labels(
      outputs, jnp.broadcast_to(labels, outputs.shape[:2])
    )
    is_prefix = jnp.arange(outputs.shape[1])[None] < lengths - 1
    prefix_loss = jnp.where(is_prefix, losses / lengths, 0).sum()
    weight = self._config.model.prefix_loss_weight
    return loss._replace(total=loss.total + weight * prefix_loss)

  def _score_batch(self, params: PyTree, batch: Batch) -> Loss:
    outputs = self._compute_outputs(params, batch.inputs)
    return self._score_outputs(outputs, batch.targets)

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    if self._classes is not None:
      return means
    scale = self.schema.target.scale
    return means | {"rmse": scale * means["loss"] ** 0.5, "mae": scale * means["mae"]}

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    """Returns `accuracy`, or `rmse` and `mae` in the units of the target."""
    check_choice("split", split, ("valid", "test"))
    batches = iterate_batches(self._splits[split], self.schema, evaluator.multiple)
    losses = [evaluator(self._score_batch, params, batch) for _, batch in batches]
    total = jax.tree.map(lambda *terms: sum(terms), *losses)
    means = {name: mean.value for name, mean in total.metrics.items()}
    means["loss"] = total.total / total.count
    return self.summarize(means, None) | {"targets": int(total.count)}

  def should_stop(self, step: int, best_step: int) -> bool:
    return 0 < self._config.early_stopping_steps <= step - best_step

  def trace(self, params: PyTree, batch: Batch) -> list[Traced]:
    lengths = jnp.asarray(batch.lengths)
    return trace_core(self._compute_outputs, params, batch.inputs, lengths=lengths)

  def describe_data(self) -> Metrics:
    return {f"{name}_sha256": s.compute_digest() for name, s in self._splits.items()}

  def files(self) -> Mapping[str, str]:
    return {SCHEMA_FILE: self.schema.to_json()}

  def get_axis_labels(self, workdir: epath.Path | None) -> dict[str, AxisLabels]:
    """Returns the classes, categories and columns that `init_from` matches by name."""
    schema = Schema.read(workdir) if workdir else self.schema
    axes = {f"encoder/embedding_{i}": (0, c) for i, c in enumerate(schema.inputs)}
    axes["readout/logits/kernel"] = 1, schema.target
    axes["readout/logits/bias"] = 0, schema.target
    rows = [column.name for column in schema.inputs if not column.categories]
    rows += [f"{c.name} is missing" for c in schema.inputs if c.has_missing]
    return {"encoder/input/kernel": AxisLabels(0, rows)} | {
      path: AxisLabels(axis, list(map(str, column.categories)))
      for path, (axis, column) in axes.items()
      if column.categories
    }

  def get_output_labels(self) -> list[Any] | None:
    return self._classes

  def input_shape(self) -> jax.ShapeDtypeStruct:
    shape = self.schema.window, len(self.schema.inputs)
    return jax.ShapeDtypeStruct(shape, jnp.float32)

  def compute_logits(self, params: PyTree, state: jax.Array, inputs: PyTree) -> Any:
    """Takes inputs in their original units, and returns a regression in its own."""
    means, scales = np.array([(c.mean, c.scale) for c in self.schema.inputs]).T
    inputs = (inputs - means[None, None]) / scales[None, None]
    state, outputs = self.apply_model(params, state, inputs)
    return state, outputs * self.schema.target.scale + self.schema.target.mean

  @functools.cached_property
  def _decode_outputs(self) -> Any:
    """Compiles a map from encoded inputs to predictions and their probabilities."""

    def decode_outputs(params: PyTree, inputs: jax.Array) -> tuple[Any, Any]:
      outputs = self._compute_outputs(params, inputs)
      values = outputs.argmax(-1) if self._classes else outputs[..., 0]
      return values, jax.nn.softmax(outputs).max(-1)

    return jax.jit(decode_outputs)

  def _predict_rows(self, params: PyTree, split: Split) -> np.ndarray:
    """Returns [2, rows]: class indices or unscaled values, and their probabilities."""
    results = np.full((2, len(split.inputs)), np.nan)
    for windows, batch in iterate_batches(split, self.schema):
      rows, is_scored = windows.list_rows(batch.inputs.shape[1])
      outputs = np.asarray(self._decode_outputs(params, batch.inputs))
      results[:, rows[is_scored]] = outputs[:, is_scored]
    results[0] = results[0] * self.schema.target.scale + self.schema.target.mean
    return results

  def predict_table(self, params: PyTree, table: SequenceTable) -> pa.Table:
    """Returns a prediction for each sequence, or for each row in the source's order.

    The columns are the sequence ID, for step targets the time, "prediction", and for
    classification its "probability".
    """
    inputs = dataset.encode_inputs(table, self.schema, self._config.data)
    split = Split(inputs, np.zeros(len(inputs), np.float32), get_sequence_spans(table))
    names, rows = [table.sequence_column], table.offsets[1:] - 1
    if self.schema.target_level == "step":
      names.append(table.time_column)
      rows = np.argsort(table.row_numbers, stable=True)
    values, probabilities = self._predict_rows(params, split)[:, rows]
    names = [name for name in names if name]
    columns = [table.get_column(name).take(rows) for name in names]
    if self._classes is None:
      return pa.table([*columns, values], names=[*names, "prediction"])
    labels = pa.array(self._classes).take(values.astype(int))
    columns += [labels, probabilities.astype(np.float32)]
    return pa.table(columns, names=[*names, "prediction", "probability"])

  def predict_file(self, params: PyTree, file: Path) -> pa.Table:
    """Returns `predict_table` of a file that has the columns of the training data."""
    data = self._config.data
    table = read_sequences(
      file,
      sequence_column=data.sequence_column,
      time_column=data.time_column,
      header_column=data.sequence_column or self.schema.inputs[0].name,
      encoding=data.csv_encoding,
    )
    return self.predict_table(params, table)

  def show(self, params: PyTree) -> Visualizations:
    """The test split's confusion matrix or residuals, and some of its sequences."""
    split, target = self._splits["test"], self.schema.target
    predictions = self._predict_rows(params, split)[0]
    actual = split.targets.astype(float) * target.scale + target.mean
    is_scored = ~np.isnan(predictions + actual)
    pairs = np.stack([actual[is_scored], predictions[is_scored]])
    if self._classes is None:
      tables = diagnostics.tabulate_residuals(*pairs)
    else:
      tables = diagnostics.tabulate_confusion(self._classes, *pairs.astype(int))

    windows = make_evaluation_windows(split.spans, self.schema)
    indices = np.linspace(0, len(windows.starts) - 1, _EXAMPLE_COUNT).astype(int)
    windows = windows.select(np.unique(indices))
    inputs = split.make_batch(windows, min(MAX_STEPS, windows.lengths.max())).inputs
    examples = []
    for traces in trace_examples(self._compute_outputs, params, inputs):
      for start, end, trace in zip(windows.starts, windows.ends, traces, strict=True):
        title = (
          f"{target.name} {target.format_value(split.targets[end - 1])}, predicted "
          f"{target.format_value((predictions[end - 1] - target.mean) / target.scale)}"
        )
        steps = list(map(self.schema.format_step, split.inputs[start:end][:MAX_STEPS]))
        examples.append(TraceExample(title, steps, trace))
    return Visualizations(examples, tables=tables)

import csv
import io
import json

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax
from rmc_jax.__main__ import main
from rmc_jax.cells.registry import CELLS
from rmc_jax.errors import UsageError
from rmc_jax.tasks.sequences import Sequences, from_arrays, sequences_config
from rmc_jax.tasks.sequences.dataset import prepare_splits, read_tables
from rmc_jax.tasks.sequences.diagnostics import tabulate_confusion, tabulate_residuals
from rmc_jax.tasks.sequences.splits import Spans, make_windows, split_by_sequence
from rmc_jax.train import run
from rmc_jax.train.evaluation import ShardedEvaluator
from rmc_jax.train.sharding import ShardingStrategy

LABELS = ("007", "<b>falling</b>")


def make_config(core="gru", **data):
  config = sequences_config()
  config.data.update(data)
  config.model.core, config.model.embedding_size = core, 8
  config.model.gru.features = 8
  return config


def make_rows(count=40):
  """Sequences whose class is the sign of `x`, with a category and missing values."""
  rng = np.random.default_rng(0)
  return [
    {
      "id": f"s{index}",
      "t": step,
      "x": "" if step == 1 else 100 + (-1) ** index * rng.uniform(1, 2),
      "city": rng.choice(["Oslo", "Rome"]),
      "label": LABELS[index % 2],
    }
    for index in range(count)
    for step in range(3 + index % 4)
  ]


def write_csv(file, rows):
  with open(file, "w", newline="", encoding="utf-8") as stream:
    writer = csv.DictWriter(stream, rows[0])
    writer.writeheader()
    writer.writerows(rows)
  return str(file)


def make_csv_config(directory, rows, core="gru", **data):
  path = write_csv(directory / "data.csv", rows)
  columns = {"sequence_column": "id", "target_column": "label", "time_column": "t"}
  return make_config(core, path=path, **columns | data)


def prepare_rows(directory, rows, **data):
  data = make_csv_config(directory, rows, **data).data
  return prepare_splits(read_tables(data), data)


def list_scored_rows(spans):
  return [
    row for _, first, end in zip(*spans, strict=True) for row in range(first, end)
  ]


@given(
  st.lists(st.tuples(st.integers(0, 12), st.integers(1, 30)), min_size=1, max_size=4),
  st.integers(1, 9),
  st.integers(1, 9),
)
def test_windows_score_each_row_once_within_its_sequence(sizes, stride, overlap):
  contexts, counts = np.array(sizes).T
  starts = 100 * np.arange(len(sizes))
  spans = Spans(starts, starts + contexts, starts + contexts + counts)
  windows = make_windows(spans, stride + overlap - 1, stride)
  assert list_scored_rows(windows) == list_scored_rows(spans)
  for start, first, end in zip(*windows, strict=True):
    assert start // 100 == end // 100
    assert 0 < end - start < stride + overlap
    assert first - start >= min(overlap - 1, first % 100)


@given(st.lists(st.integers(0, 3), min_size=10, max_size=60), st.integers(0, 99))
def test_sequence_split_is_a_partition_that_trains_on_every_class(classes, seed):
  table, classes = from_arrays(np.zeros((len(classes), 1))), np.array(classes)
  spans = split_by_sequence(table, {"valid": 0.2, "test": 0.2}, classes, seed)
  rows = [row for part in spans.values() for row in list_scored_rows(part)]
  assert sorted(rows) == list(range(len(classes)))
  assert set(classes[spans["train"].starts]) == set(classes)
  assert len(spans["test"].starts) == round(0.2 * len(classes))


def test_schema_ignores_held_out_rows(tmp_path):
  rows = make_rows()
  schema, splits = prepare_rows(tmp_path, rows)
  training = set(list_scored_rows(splits["train"].spans))
  values = [rows[index]["x"] for index in training if rows[index]["x"]]
  assert [column.name for column in schema.inputs] == ["x", "city"]
  assert schema.inputs[0].mean == pytest.approx(np.mean(values))
  assert schema.inputs[0].scale == pytest.approx(np.std(values))
  for index in set(range(len(rows))) - training:
    rows[index] |= {"x": 1e6, "city": "Lima"}
  assert prepare_rows(tmp_path, rows)[0] == schema


@pytest.mark.parametrize("horizon", [1, 3])
def test_forecast_targets_are_ahead_of_inputs_and_split_at_one_time(tmp_path, horizon):
  ranges = {"a": range(100), "b": range(50, 100), "c": range(60)}
  rows = [{"id": i, "t": t, "label": t + 0.5} for i in ranges for t in ranges[i]]
  schema, splits = prepare_rows(tmp_path, rows[::-1], horizon=horizon)
  times = {}
  for name, split in splits.items():
    scored = list_scored_rows(split.spans)
    scale, mean = schema.target.scale, schema.target.mean
    offsets = (split.targets[scored] - split.inputs[scored, 0]) * scale
    np.testing.assert_allclose(offsets, horizon, atol=1e-3)
    times[name] = (split.targets[scored] * scale + mean - 0.5).round()
  assert times["train"].max() < times["valid"].min()
  assert times["valid"].max() < times["test"].min()
  assert sum(map(len, times.values())) == len(rows) - len(ranges) * horizon
  training = [row["label"] for row in rows if row["t"] < times["valid"].min()]
  assert mean == pytest.approx(np.mean(training))


@pytest.mark.parametrize(
  ("change", "data", "message"),
  [
    (lambda n, row: {"label": LABELS[1]} if n == 2 else {}, {}, "row 4, .*=step"),
    (lambda n, row: {"label": ""} if n < 3 else {}, {}, "row 2, .*has no target"),
    (lambda n, row: {"label": "NA" if n < 3 else "a"}, {}, "row 2, .*missing value"),
    (lambda n, row: {"label": row["id"][1:]}, {}, "40 distinct integers"),
    (lambda n, row: {"label": "a"}, {}, "needs two"),
    (lambda n, row: {"copy": row["label"]}, {}, "'copy': it is a copy of the target"),
    (lambda n, row: {"note": f"text {n}"}, {}, "column 'note'.*ignore_columns"),
    (lambda n, row: {"x": f"${n}"}, {}, "row 2, column 'x'.*not a number"),
    (lambda n, row: {}, {"sequence_column": "", "time_column": ""}, "one series or"),
    (lambda n, row: {}, {"ignore_columns": "x, city"}, "no input column"),
    (lambda n, row: {}, {"horizon": 50}, "no targets in the train split"),
  ],
)
def test_ambiguous_table_is_rejected(tmp_path, change, data, message):
  rows = [row | {"label": row["label"].replace("007", "up")} for row in make_rows()]
  rows = [row | change(index, row) for index, row in enumerate(rows)]
  with pytest.raises(UsageError, match=message):
    prepare_rows(tmp_path, rows, **data)


@pytest.mark.parametrize("core", CELLS)
def test_every_cell_traces_a_gradient_and_logits(tmp_path, core):
  task = Sequences(make_csv_config(tmp_path, make_rows(), core))
  params = jax.eval_shape(task.init_params, jax.random.key(0))
  batch = task.feed(0, range(2), 2)
  gradient = jax.eval_shape(jax.grad(lambda p: task.loss(p, batch).total), params)
  assert jax.tree.map(np.shape, gradient) == jax.tree.map(np.shape, params)
  assert jax.eval_shape(task.predict, params, batch.inputs).shape == (2, 6, 2)


def test_step_regression_agrees_with_windows_run_separately():
  rng = np.random.default_rng(0)
  inputs, targets = rng.normal(50, 9, (1, 60, 2)), rng.normal(-7, 3, (1, 60))
  targets[0, 55] = np.nan
  table = from_arrays(inputs, targets)
  task = Sequences(make_config(split="time", window=8), table)
  params, predict = jax.jit(task.init_params)(jax.random.key(0)), jax.jit(task.predict)
  windows = np.stack([inputs[0, start : start + 8] for start in range(0, 53, 4)])
  outputs = np.asarray(predict(params, windows))[..., 0]
  expected = np.r_[outputs[0, :4], outputs[:, 4:].ravel()]
  actual = task.predict_table(params, table)["prediction"]
  np.testing.assert_allclose(actual, expected, atol=1e-4)

  # The test split is the last 9 rows, and its windows start 4 rows before it.
  padded = np.pad(inputs[0], ((0, 3), (0, 0)))
  outputs = predict(params, np.stack([padded[s : s + 8] for s in (47, 51, 55)]))
  errors = np.asarray(outputs)[:, 4:].ravel()[:9] - targets[0, 51:]
  evaluator = ShardedEvaluator(ShardingStrategy.on_all_devices(None))
  metrics = task.evaluate(params, "test", evaluator)
  assert metrics["targets"] == 8
  assert metrics["rmse"] == pytest.approx(np.nanmean(errors**2) ** 0.5, 1e-4)
  assert metrics["mae"] == pytest.approx(np.nanmean(np.abs(errors)), 1e-4)
  with pytest.raises(UsageError, match="has 3 features"):
    task.predict_table(params, from_arrays(np.zeros((1, 5, 3))))


def test_axis_labels_describe_parameters(tmp_path):
  task = Sequences(make_csv_config(tmp_path, make_rows()))
  params = flatten_dict(jax.eval_shape(task.init_params, jax.random.key(0)), sep="/")
  (tmp_path / "schema.json").write_text(task.files()["schema.json"])
  axes = task.get_axis_labels(tmp_path)
  assert axes["encoder/embedding_1"].labels == ["Oslo", "Rome"]
  assert axes["readout/logits/kernel"].labels == list(LABELS)
  assert axes["encoder/input/kernel"].labels[0] == task.schema.inputs[0].name
  for path, (axis, labels) in axes.items():
    assert params[path].shape[axis] == len(labels), path


def test_step_count_grows_with_the_data_unless_it_is_set():
  def get_step_count(sequence_count, num_steps=0):
    config = make_config()
    config.num_steps = num_steps
    values = np.arange(sequence_count)
    Sequences(config, from_arrays(values[:, None], values % 2))
    return config.num_steps

  assert 2000 == get_step_count(50) < get_step_count(5000)
  assert get_step_count(50, 7) == 7


def test_diagnostics_count_pairs_and_subtract_predictions():
  (rows,) = tabulate_confusion("ab", np.array([0, 0, 1, 2]), np.ones(4, int)).values()
  assert [row[1:] for row in rows] == [["a", "b"], ["0", "2"], ["0", "1"], ["0", "1"]]
  (rows,) = tabulate_residuals(np.array([5.0, 1.0]), np.array([2.0, 1.5])).values()
  assert [row[:3] for row in rows[1:]] == [["1.5", "1", "-0.5"], ["2", "1", "3"]]


@pytest.mark.slow
def test_csv_run_stops_early_reports_and_predicts(tmp_path, capsysbinary):
  rows, workdir = make_rows(), tmp_path / "run"
  config = make_csv_config(tmp_path, rows, "rmc")
  config.update(num_steps=500, eval_every=50, early_stopping_steps=50)
  config.optimizer.update(name="adamw", learning_rate=0.01)
  task = Sequences(config)
  assert [task.should_stop(step, 50) for step in (50, 100)] == [False, True]
  task.should_stop = lambda step, best_step: step >= 100
  result = run(task, config, workdir)
  assert (result["accuracy"], result["step"]) == (1, 100)
  assert run(task, config, workdir) == result
  page = (workdir / "report.html").read_text("utf-8")
  assert "confusion matrix" in page and 'id="examples"' in page
  assert LABELS[1] not in page and "&lt;b&gt;falling" in page

  (tmp_path / "data.csv").unlink()
  expected = {row["id"]: row.pop("label") for row in rows}
  rows[0]["city"] = "Lima"
  new_rows = [dict(reversed(row.items())) for row in rows[::-1]]
  capsysbinary.readouterr()
  main(["predict", str(workdir), write_csv(tmp_path / "new.csv", new_rows)])
  predictions = csv.DictReader(io.StringIO(capsysbinary.readouterr().out.decode()))
  assert {row["id"]: row["prediction"] for row in predictions} == expected
  logits = rmc_jax.load(workdir).predict([[[101.5, 0]] * 3, [[98.5, 1]] * 3])
  assert logits[:, -1].argmax(-1).tolist() == [0, 1]


def test_japanese_vowels_has_its_published_sizes(japanese_vowels):
  config = make_config(path=str(japanese_vowels))
  schema = json.loads(Sequences(config).files()["schema.json"])
  assert (len(schema["inputs"]), len(schema["target"]["categories"])) == (12, 9)
  _, splits = prepare_splits(read_tables(config.data), config.data)
  assert [split.count_targets() for split in splits.values()] == [230, 40, 370]

"""Loading a trained model."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.pretrained import resolve_pretrained
from rmc_jax.config.records import diff_run_records, from_stored_config, make_record
from rmc_jax.config.schedules import link_schedule
from rmc_jax.config.validation import check_stored_config, report_invalid_config
from rmc_jax.data.files import require_existing_path
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.metrics import to_json_values
from rmc_jax.runs.object_storage import disable_listing_cache
from rmc_jax.runs.weights import WEIGHTS, is_export, read_weights, verify_checksums
from rmc_jax.tasks.registry import BUILT_IN_TASKS
from rmc_jax.train.checkpoints import load_params
from rmc_jax.train.evaluation import ShardedEvaluator
from rmc_jax.train.protocols import (
  FilePredictor,
  InputChecker,
  Predictor,
  Sampler,
  StepPredictor,
  find_protocol,
  require_protocol,
)
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.task import Task
from rmc_jax.typing import JsonDict, Metrics, PyTree

# Builds the task of a run from its config and its directory.
TaskFactory = Callable[[ConfigDict, epath.Path], Task]


@dataclasses.dataclass(frozen=True)
class TrainedModel:
  """A task with the parameters of one checkpoint.

  Attributes:
    task: the run's task. A built-in one has its Flax module as `task.model`.
    params: the parameters.
    config: the run's config.
    step: the checkpoint's step.
    record: the content of config.json.
  """

  task: Task
  params: PyTree = dataclasses.field(repr=False)
  config: ConfigDict = dataclasses.field(repr=False)
  step: int
  record: JsonDict = dataclasses.field(repr=False)

  def predict(self, inputs: PyTree) -> PyTree:
    """Returns the model's outputs for `inputs` [batch, T, ...]."""
    return self._jitted_predict(self.params, self._check_inputs(inputs, ("batch", "T")))

  def first_state(self, batch_size: int) -> PyTree:
    """Returns the initial state for `predict_step`."""
    return require_protocol(self.task, StepPredictor).first_state(batch_size)

  def predict_step(self, state: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
    """Returns the next state and the output, for one step's `inputs` [batch, ...]."""
    inputs = self._check_inputs(inputs, ("batch",))
    return self._jitted_predict_step(self.params, state, inputs)

  @functools.cached_property
  def _jitted_predict(self) -> Callable[..., Any]:
    return jax.jit(require_protocol(self.task, Predictor).predict)

  @functools.cached_property
  def _jitted_predict_step(self) -> Callable[..., Any]:
    return jax.jit(require_protocol(self.task, StepPredictor).predict_step)

  def evaluate(self, split: str = "test", **options: Any) -> Metrics:
    """Returns the task's metrics on `split`. `options` go to `task.evaluate`."""
    if options.get("text") is None:  # Another text needs no corpus.
      record = self.record
      current = make_record(self.task.name, record["config"], self.task.describe_data())
      if changes := diff_run_records(record, current):
        raise UsageError(f"this is not the data of the run: {'; '.join(changes)}")
    evaluator = ShardedEvaluator(ShardingStrategy.on_all_devices(self.task.cpu_tile()))
    return to_json_values(
      self._call_with_options(self.task.evaluate, split, evaluator, **options)
    )

  def sample(self, **options: Any) -> Iterator[str]:
    """Returns a lazy iterator of text chunks. `options` go to `task.sample`."""
    return self._call_with_options(
      require_protocol(self.task, Sampler).sample, **options
    )

  def predict_file(self, file: epath.PathLike, **options: Any) -> Any:
    """Returns the `pyarrow.Table` of `rmc predict`. `options` go to the task."""
    predict_file = require_protocol(self.task, FilePredictor).predict_file
    path = require_existing_path(str(file), "file")
    return self._call_with_options(predict_file, path, **options)

  def _call_with_options(
    self, method: Callable[..., Any], *arguments: Any, **options: Any
  ) -> Any:
    try:
      return method(self.params, *arguments, **options)
    except TypeError as error:
      if error.__traceback__ and error.__traceback__.tb_next:
        raise  # It comes from the method's body, not from binding `options`.
      raise UsageError(f"invalid options for task {self.task.name}: {error}") from None

  def _check_inputs(self, inputs: PyTree, axes: tuple[str, ...]) -> PyTree:
    if checker := find_protocol(self.task, InputChecker):
      return checker.check_inputs(inputs, axes)
    return jax.tree.map(jnp.asarray, inputs, is_leaf=lambda x: isinstance(x, list))


def _get_param_shapes(task: Task, config: ConfigDict) -> PyTree:
  return jax.eval_shape(lambda: task.init(jax.random.key(0), config.batch_size))[0]


def load(
  workdir: epath.PathLike,
  task: Task | None = None,
  *,
  step: int | None = None,
  data_path: str | None = None,
  make_task: TaskFactory | None = None,
) -> TrainedModel:
  """Loads a run on the available devices. It executes no code from `workdir`.

  Args:
    workdir: a run directory, even during training, an export, or "pretrained:NAME".
    task: the run's task, if it is not a built-in one.
    step: the checkpoint to read; by default the best on validation.
    data_path: replaces the config's `data.path`, if the data has moved.
    make_task: an alternative to `task` that builds it from the run's config and
      directory.

  Example:
    >>> load("pretrained:nth_farthest").task.name
    'nth_farthest'
  """
  if task is not None and make_task is not None:
    raise UsageError("pass either task or make_task, not both")
  workdir = resolve_pretrained(workdir)
  with disable_listing_cache(workdir):
    make_task = make_task if task is None else lambda *_: task
    return _load_run(RunDir(workdir), make_task, step, data_path)


def _load_run(
  rundir: RunDir, make_task: TaskFactory | None, step: int | None, data_path: str | None
) -> TrainedModel:
  record = rundir.read_record()
  if has_weights_file := is_export(rundir):
    verify_checksums(rundir.path)
  config_file = rundir.path / "config.json"
  check_stored_config(record["config"], config_file)
  config = from_stored_config(record["config"])
  link_schedule(config)
  if data_path is not None:
    if "data" not in config:
      raise UsageError(f"data_path is set, but {config_file} has no data section")
    config.data.path = data_path
  task: Task
  if make_task is None:
    if record["task"] not in BUILT_IN_TASKS:
      raise UsageError(
        f"{rundir.path} holds the task {record['task']!r}, which is not built in; "
        "pass --task=FILE.py:NAME, or in Python rmc_jax.load(workdir, task=...)"
      )
    with report_invalid_config(config_file):
      task = BUILT_IN_TASKS[record["task"]].from_run(config, rundir.path)
      shapes = _get_param_shapes(task, config)
  else:
    task = make_task(config, rundir.path)
    if task.name != record["task"]:
      raise UsageError(f"task is {task.name!r}, but the run's is {record['task']!r}")
    shapes = _get_param_shapes(task, config)
  sharding = ShardingStrategy.on_all_devices(None).replicated()
  shapes = jax.tree.map(lambda leaf: leaf.update(sharding=sharding), shapes)
  if has_weights_file:
    step, params = read_weights(rundir.path / WEIGHTS, shapes, step)
  else:
    step, params = load_params(rundir, task, shapes, step)
  return TrainedModel(task, params, config, step, record)

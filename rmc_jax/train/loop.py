"""The training loop, which ends at result.json."""

import contextlib
import logging
import time
from collections.abc import Callable

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.records import from_stored_config, make_record, to_stored_config
from rmc_jax.config.schedules import derive_schedule
from rmc_jax.config.validation import check_config, check_stored_config
from rmc_jax.errors import Interrupted, TrainingError
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.locking import lock_run_directory
from rmc_jax.runs.metrics import make_result, make_row
from rmc_jax.train import processes
from rmc_jax.train.checkpoints import Checkpoints
from rmc_jax.train.evaluation import ShardedEvaluator, check_evaluation
from rmc_jax.train.health import SlotCollapseMonitor
from rmc_jax.train.log_writers import LogWriter
from rmc_jax.train.memory import check_memory
from rmc_jax.train.progress import Progress
from rmc_jax.train.protocols import EarlyStopper, find_protocol
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.task import Task
from rmc_jax.train.transfer import transfer_params
from rmc_jax.train.update import State, Updater
from rmc_jax.typing import JsonDict, Metrics, PyTree

logger = logging.getLogger(__name__)


def run(
  task: Task,
  config: ConfigDict,
  workdir: epath.PathLike,
  after_result: Callable[[RunDir, PyTree | None], None] = lambda *_: None,
) -> Metrics:
  """Trains or resumes a run, and returns the content of result.json.

  Args:
    task: the data, model and loss.
    config: `base_config()`, with whatever else describes the task.
    workdir: a new or empty directory, or one that holds this same run.
    after_result: called on the leader while it still holds the directory's lock, with
      the best parameters, or with None if the run was already complete.
  """
  start_time = time.monotonic()
  check_config(config)
  strategy = ShardingStrategy.on_all_devices(task.cpu_tile(), **config.sharding)
  strategy.check_batch(config.batch_size)
  rundir = RunDir(workdir)
  # Connecting the processes has a timeout, so it precedes any I/O.
  processes.all_reduce_max(0)
  schedule = processes.on_leader(lambda: _read_schedule(rundir, config))
  config = ConfigDict(config.to_dict())
  config.optimizer.update(from_stored_config(schedule))
  record = make_record(task.name, to_stored_config(config), task.describe_data())
  # Tracing exposes errors in the task, so it precedes any write.
  updater = Updater(task, config, strategy)
  arguments = updater.shapes, updater.fed_shapes
  update = updater.dispatch.trace(*arguments, updater.seed, np.int32(1))
  check_memory(update, *arguments)
  initial_state = None
  if config.init_from and processes.on_leader(lambda: _needs_init(rundir, config)):
    initial_state = updater.init()
    params = transfer_params(
      config.init_from, task, initial_state.params, strategy.replicated()
    )
    initial_state = initial_state._replace(params=params)
  with contextlib.ExitStack() as stack:
    with processes.StopSignal() as stop:
      derived_keys = [f"optimizer.{key}" for key in schedule]
      processes.on_leader(
        lambda: stack.enter_context(lock_run_directory(rundir, record, derived_keys))
      )
      logger.info(
        "%s, %s parameters, in %s", task.name, f"{updater.num_params:,}", rundir.path
      )
      logger.info("%s", processes.describe_devices())
      training = _TrainingRun(
        task, config, rundir, updater, strategy, stop, start_time, initial_state
      )
      result, params = training.complete()
    processes.on_leader(lambda: after_result(rundir, params))
  return result


def _needs_init(rundir: RunDir, config: ConfigDict) -> bool:
  """Returns whether the run has neither a checkpoint nor its final result."""
  is_complete = (rundir.read_result() or {}).get("step") == config.num_steps
  return not is_complete and not rundir.list_checkpoint_steps()


def _read_schedule(rundir: RunDir, config: ConfigDict) -> JsonDict:
  """Returns the optimizer keys that follow `num_steps`, given what `rundir` holds."""
  if not rundir.has_run():
    return derive_schedule(config)
  stored_config = rundir.read_record()["config"]
  check_stored_config(stored_config, rundir.path / "config.json")
  return derive_schedule(config, stored_config, rundir.read_latest_step())


class _TrainingRun:
  """One process's state of a run, from restoring a checkpoint to the result."""

  def __init__(
    self,
    task: Task,
    config: ConfigDict,
    rundir: RunDir,
    updater: Updater,
    strategy: ShardingStrategy,
    stop: processes.StopSignal,
    start_time: float,
    initial_state: State | None,
  ) -> None:
    self.task, self.config, self.rundir = task, config, rundir
    self.updater, self.stop = updater, stop
    self.evaluator = ShardedEvaluator(strategy, stop.check)
    self.previous_result = processes.on_leader(rundir.read_result) or {}
    self.checkpoints = Checkpoints(rundir, task, config.keep_checkpoints)
    self.checkpoints.result_step = self.previous_result.get("best_step")
    self.state, seconds = self.checkpoints.restore(updater.shapes) or (
      initial_state or updater.init(),
      0,
    )
    self.step, self.time_origin = int(self.state.step), start_time - seconds
    self.progress: Progress | None = None
    self.log_writer: LogWriter | None = None
    self.last_logged_step = -1
    self.collapse_monitor = SlotCollapseMonitor()

  @property
  def seconds(self) -> float:
    """The elapsed time of the run, summed over restarts."""
    return round(time.monotonic() - self.time_origin, 3)

  def complete(self) -> tuple[Metrics, PyTree | None]:
    """Returns the result, and the best parameters unless the run was complete."""
    is_complete = self.previous_result.get("step") == self.config.num_steps
    if self.previous_result.get("step") == self.step and self._should_stop():
      return self.previous_result, None
    if is_complete and not self.checkpoints.found_corruption:
      logger.info(
        "The run is complete. Raise num_steps to extend it."
        if self.step == self.config.num_steps
        else "The run is complete, but its last checkpoint was deleted. To train it "
        "again, delete result.json or choose another workdir."
      )
      return self.previous_result, None
    if not self.step:
      check_evaluation(self.task, self.state.params, self.evaluator.multiple)
      if self.config.init_from:  # So that resuming never reads the source again.
        self.checkpoints.save(self.state, self.seconds)
        self.checkpoints.wait()
    try:
      self._train()
      best_step, params = self.checkpoints.load_best(self.updater.shapes.params)
      metrics = self.task.evaluate(params, "test", self.evaluator)
      result = make_result(metrics, self.task.score)
      result |= {"step": self.step, "best_step": best_step, "seconds": self.seconds}
      if self.step < self.config.num_steps:  # It stopped early.
        result["num_steps"] = self.config.num_steps
    except Interrupted:
      self.checkpoints.save(self.state, self.seconds)
      self.checkpoints.wait()
      logger.warning("Saved step %d. Run the same command to resume.", self.step)
      raise
    finally:
      self.checkpoints.wait()
    processes.on_leader(lambda: self.rundir.write_json("result.json", result))
    self.checkpoints.result_step = best_step
    processes.on_leader(self.checkpoints.prune)
    return result, processes.gather(params)

  def _train(self) -> None:
    config = self.config
    if self.step:
      logger.info("Resuming from step %d.", self.step)
    is_logged = processes.on_leader(self._prepare_files)
    self.updater.compute_health(self.state)  # Compiles before throughput is measured.
    with contextlib.ExitStack() as stack:
      if processes.is_leader():
        first_step = max(self.last_logged_step, self.step - (not is_logged)) + 1
        self.log_writer = LogWriter(self.rundir, first_step)
        stack.callback(self.log_writer.close)
        self.progress = Progress(self.task.score, self.step, config.num_steps)
        stack.callback(self.progress.close)
      if not is_logged:  # A signal interrupted this step's evaluation.
        self._evaluate_log_and_save()
      while self.step < config.num_steps and not self._should_stop():
        self.stop.check()
        self._dispatch()
        self._evaluate_log_and_save()
    self.checkpoints.save(self.state, self.seconds)

  def _should_stop(self) -> bool:
    """Returns whether the task stops early at this step, and logs it if so."""
    stopper = find_protocol(self.task, EarlyStopper)
    if stopper is None or self.step % self.config.eval_every:
      return False
    best_step = self.checkpoints.find_best_step()
    if should_stop := stopper.should_stop(self.step, best_step):
      logger.info("Stopped early at step %d; the best is %d.", self.step, best_step)
    return should_stop

  def _prepare_files(self) -> bool:
    """Truncates the log, and returns whether it includes the current step.

    The rows of a completed result are kept even if its checkpoints are lost. Training
    repeats those steps without logging them again.
    """
    for name, text in self.task.files().items():
      self.rundir.write(name, text)
    end = max(self.step, self.previous_result.get("step", 0))
    rows = [row for row in self.rundir.read_metrics() if row["step"] <= end]
    self.rundir.write_metrics(rows)
    steps = [row["step"] for row in rows]
    self.last_logged_step = max(steps, default=-1)
    for row in rows:
      if row["step"] <= self.step:
        self.checkpoints.record_score(row)
    return self.step in (0, *steps)

  def _dispatch(self) -> None:
    """Runs several updates, up to the next log, evaluation or checkpoint step."""
    config, step = self.config, self.step
    periods = (config.log_every, config.eval_every, config.checkpoint_every)
    count = min(
      config.steps_per_dispatch,
      config.num_steps - step,
      *(period - step % period for period in periods),
    )
    host_data = self.updater.get_host_data(step, count)
    with contextlib.ExitStack() as stack:
      if step < config.profile_step <= step + count:  # In every process, or pods hang.
        stack.enter_context(jax.profiler.trace(str(self.rundir.path / "tensorboard")))
      self.state, is_finite = self.updater.dispatch(
        self.state, host_data, self.updater.seed, np.int32(count)
      )
      self.step = int(self.state.step)
    if not is_finite:
      raise TrainingError(
        f"the loss, gradient or update is not finite at step {self.step}; the "
        "checkpoints are untouched. Try a lower optimizer.learning_rate in a new "
        "workdir"
      )
    if self.progress:
      self.progress.set_step(self.step)

  def _evaluate_log_and_save(self) -> None:
    """Evaluates, logs and saves a checkpoint, each if it is due at this step."""
    config, step = self.config, self.step
    should_validate = step % config.eval_every == 0 or step == config.num_steps
    if should_validate or step % config.log_every == 0:
      means, shared = jax.device_get((self.state.means, self.state.stream.shared))
      training = self.task.summarize({k: m.value for k, m in means.items()}, shared)
      health, validation = self.updater.compute_health(self.state), {}
      if processes.is_leader():
        self.collapse_monitor.update(step, health)
      if should_validate:
        validation = self.task.evaluate(self.state.params, "valid", self.evaluator)
      row = make_row(
        step=step,
        seconds=self.seconds,
        training=training,
        learning_rate=self.updater.optimizer.get_learning_rate(step - 1),
        health=health,
        validation=validation,
      )
      self.checkpoints.record_score(row)
      if self.progress:
        self.progress.log(row)
      if self.log_writer and step > self.last_logged_step:
        self.log_writer.append(row)
    if should_validate or step % config.checkpoint_every == 0:
      if self.log_writer:
        self.log_writer.flush()
      self.checkpoints.save(self.state, self.seconds)

"""`train.run`: the training loop, followed by the report."""

import contextlib
import functools
import json
import logging
from collections.abc import Iterator

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.report.pages import write_report
from rmc_jax.runs.directory import RunDir
from rmc_jax.runs.object_storage import disable_listing_cache
from rmc_jax.runs.resuming import restore_migrated_values
from rmc_jax.train import loop, processes
from rmc_jax.train.progress import log_to_console
from rmc_jax.train.protocols import Reconfigurable, find_protocol, make_visualizations
from rmc_jax.train.task import Task
from rmc_jax.typing import Metrics, PyTree

logger = logging.getLogger(__name__)


def run(task: Task, config: ConfigDict, workdir: epath.PathLike) -> Metrics:
  """Trains `task` in `workdir`, or resumes it there, and tests the best checkpoint.

  report.html is written after result.json. A failure in it, or in `task.show`, is
  logged and does not affect the result.

  Args:
    task: the data, model and loss.
    config: `base_config()`, with whatever else describes the task.
    workdir: a new or empty directory, or one that holds this same run.

  Returns:
    The content of result.json.

  Raises:
    UsageError: a config value is invalid, or `workdir` cannot be used for this run.
    TrainingError: the loss is not finite, or a checkpoint could not be saved.
    Interrupted: SIGTERM or SIGINT was received. The state is saved.
  """
  with log_to_console(processes.is_leader()):
    if reconfigurable := find_protocol(task, Reconfigurable):
      keys = reconfigurable.reconfigurable_keys
      restored = restore_migrated_values(config, workdir, lambda key: key in keys)
      if restored is not config:
        reconfigurable.reconfigure(config := restored)
    return train_and_report(task, config, workdir)


def train_and_report(
  task: Task, config: ConfigDict, workdir: epath.PathLike
) -> Metrics:
  """Like `run`, for a caller that has set up logging and restored migrated values."""
  with disable_listing_cache(workdir):
    return loop.run(task, config, workdir, functools.partial(_update_report, task))


@contextlib.contextmanager
def _log_failure(filename: str) -> Iterator[None]:
  try:
    yield
  except Exception as error:  # `show` is user code.
    logger.warning(
      "result.json is saved, but %s was not written: %r", filename, error, exc_info=True
    )


def _update_report(task: Task, rundir: RunDir, params: PyTree | None) -> None:
  """Replaces the report if there are new `params`, or writes it if it is missing."""
  if params is not None:
    with _log_failure("exhibits.json"):
      for name in ("report.html", "exhibits.json"):  # Those of the previous result.
        (rundir.path / name).unlink(missing_ok=True)
      visualizations = make_visualizations(task, params)
      rundir.write("exhibits.json", json.dumps(visualizations.to_json()))
  with _log_failure("report.html"):
    if not (rundir.path / "report.html").exists():
      write_report(rundir, rundir.read_result())

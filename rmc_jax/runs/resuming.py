"""Lets the command or program that started a run resume it after keys were added."""

import copy
import logging
from collections.abc import Callable

from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.keys import flatten_config
from rmc_jax.config.records import find_migrated_values
from rmc_jax.config.validation import check_stored_config
from rmc_jax.formatting import format_metrics
from rmc_jax.runs.directory import RunDir

logger = logging.getLogger(__name__)


def restore_migrated_values(
  config: ConfigDict, workdir: epath.PathLike, may_change: Callable[[str], bool]
) -> ConfigDict:
  """Returns `config` with the stored run's values for keys added since it started.

  Args:
    config: the requested config. It is returned itself if no value changes.
    workdir: a directory, which need not hold a run.
    may_change: whether a dotted key may take its stored value.
  """
  rundir = RunDir(workdir)
  if not rundir.has_run():
    return config
  record = rundir.read_record()
  values = find_migrated_values(record, config)
  if not (values := {key: value for key, value in values.items() if may_change(key)}):
    return config
  defaults = flatten_config(config.to_dict())
  check_stored_config(record["config"], rundir.path / "config.json", defaults)
  logger.info("Using the stored values of newer keys: %s.", format_metrics(values))
  config = copy.deepcopy(config)
  config.update_from_flattened_dict(values)
  return config

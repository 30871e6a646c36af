"""`--dry_run`: reports a run's sharding and memory without executing it."""

import jax
import numpy as np
from ml_collections import ConfigDict

from rmc_jax.train.memory import count_bytes_per_device
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.task import Task
from rmc_jax.train.update import Updater
from rmc_jax.validation import check_size


def dry_run(task: Task, config: ConfigDict, devices: int, platform: str) -> str:
  """Lowers the update for `devices` of `platform`, and describes the state on each.

  Lowering shows that the program is well formed there, not that it fits or is fast.
  """
  check_size("--devices", devices, 1, 2**20)
  strategy = ShardingStrategy.create_abstract(devices, **config.sharding)
  strategy.check_batch(config.batch_size)
  updater = Updater(task, config, strategy)
  shapes = updater.shapes
  jax.export.export(updater.dispatch, platforms=[platform])(
    shapes, updater.fed_shapes, updater.seed, np.int32(1)
  )
  lines = [f"{'parameter':44}{'shape':18}on each device"]
  for path, leaf in jax.tree.leaves_with_path(shapes.params):
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    shard = leaf.sharding.shard_shape(leaf.shape)
    lines.append(
      f"{name:44}{leaf.shape!s:18}{'replicated' if shard == leaf.shape else shard}"
    )
  sizes = {
    "parameters": shapes.params,
    "optimizer": shapes.optimizer,
    "stream": shapes.stream,
  }
  return "\n".join(
    [
      *lines,
      f"parameters: {updater.num_params:,}",
      f"batch: {config.batch_size // devices} of {config.batch_size} examples on each "
      f"device, in {strategy.accumulate} microbatch(es)",
      "bytes per device, without gradients and activations: "
      + ", ".join(
        f"{name} {count_bytes_per_device(tree):,}" for name, tree in sizes.items()
      ),
      f"lowered for {devices} {platform} device(s)",
    ]
  )

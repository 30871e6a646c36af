"""Validation and test sets of generated examples, the same in every run."""

from collections.abc import Callable

import jax
import numpy as np
from ml_collections import ConfigDict

from rmc_jax.train.task import Evaluator, Loss
from rmc_jax.typing import PyTree
from rmc_jax.validation import check_choice, check_size

# No run can have these seeds, so no run trains on these examples.
_SEEDS = {"valid": 2**32 - 1, "test": 2**32 - 2}
_MAX_BATCH_SIZE = 640


class GeneratedSplits:
  """Scores `data.valid_examples` or `data.test_examples`, on any number of devices.

  Args:
    data: the `data` section of a config.
    score: takes the parameters, a PRNG key per example, and a mask that is false for
      the examples that pad a batch.
  """

  def __init__(
    self, data: ConfigDict, score: Callable[[PyTree, jax.Array, jax.Array], Loss]
  ) -> None:
    self._sizes = {split: data[f"{split}_examples"] for split in _SEEDS}
    for split, size in self._sizes.items():
      check_size(f"data.{split}_examples", size)
    self._score = score

  def sum_losses(self, params: PyTree, split: str, evaluator: Evaluator) -> Loss:
    """Returns the sum of `score` over the examples of `split`."""
    check_choice("split", split, _SEEDS)
    example_count = self._sizes[split]
    batch_size = evaluator.round_up(min(example_count, _MAX_BATCH_SIZE))
    seeds = np.full(batch_size, _SEEDS[split], np.uint32)
    losses = []
    for start in range(0, example_count, batch_size):
      indices = np.arange(start, start + batch_size)
      losses.append(
        evaluator(self._score_batch, params, (seeds, indices, indices < example_count))
      )
    return jax.tree.map(lambda *terms: sum(terms), *losses)

  def _score_batch(self, params: PyTree, batch: PyTree) -> Loss:
    seeds, indices, valid_mask = batch
    keys = jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(seeds), indices)
    return self._score(params, keys, valid_mask)

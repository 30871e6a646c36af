"""Scoring every token of a text once, with the exact softmax."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rmc_jax.tasks.language.model import Model
from rmc_jax.tasks.language.softmax import compute_cross_entropies
from rmc_jax.tasks.language.windows import iterate_evaluation_windows
from rmc_jax.train.task import Evaluator, Loss, Mean
from rmc_jax.typing import PyTree

# The state is carried over, so this affects no result. Longer windows mean fewer calls.
_WINDOW_LENGTH = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
  """A model's losses on a text, independent of the batch size and the device count.

  Attributes:
    model: the language model.
    end_token: the ID of `<eos>`, which is the first input.
    chunk_size: the number of tokens whose logits are materialized at once.
    dtype: the dtype of the softmax's matrix product, if not the model's.
  """

  model: Model
  end_token: int
  chunk_size: int
  dtype: DTypeLike | None

  def compute_losses_by_word(
    self,
    params: PyTree,
    tokens: np.ndarray,
    evaluator: Evaluator,
    streams: int,
    context: int = 0,
  ) -> tuple[np.ndarray, np.ndarray]:
    """Returns each word's summed loss as a target, and its count as a target."""
    # A short text has fewer streams, so that each has at least one full window.
    streams = max(1, min(streams, len(tokens) // _WINDOW_LENGTH))
    rows = evaluator.round_up(streams)
    carry: Any = np.asarray(self.model.first_carry(rows))
    sums = np.zeros((2, self.model.vocabulary_size))
    for windows in iterate_evaluation_windows(
      tokens, self.end_token, streams, rows, _WINDOW_LENGTH, context
    ):
      loss = evaluator(self._compute_loss, params, (carry, windows))
      sums, carry = sums + np.array(loss.metrics["by_word"]), loss.per_example
    return sums[0], sums[1]

  def _compute_loss(self, params: PyTree, batch: PyTree) -> Loss:
    carry, (inputs, targets, loss_mask, resets) = batch
    outputs: Any = self.model.apply({"params": params}, carry, inputs, resets)
    carry, hidden = outputs
    softmax = hidden, params["embedding"], params["bias"], targets
    losses = loss_mask * compute_cross_entropies(
      *softmax, chunk_size=self.chunk_size, dtype=self.dtype
    )
    zeros = jnp.zeros(self.model.vocabulary_size, losses.dtype)
    by_word = Mean(
      zeros.at[targets].add(losses), zeros.at[targets].add(loss_mask * 1.0)
    )
    return Loss(losses.sum(), loss_mask.sum(), {"by_word": by_word}, carry)

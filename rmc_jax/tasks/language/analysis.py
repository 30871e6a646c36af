"""Perplexity by word frequency (the paper's Table 3) and by context (its Figure 12)."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from rmc_jax.errors import UsageError
from rmc_jax.typing import Metrics
from rmc_jax.validation import check_size


def compute_perplexity(loss: float) -> float:
  # Clipping keeps a diverged model's perplexity finite, as JSON requires.
  return float(np.exp(min(float(loss), 700)))


def check_increasing(name: str, numbers: Sequence[int], maximum: int) -> None:
  for number in numbers:
    check_size(f"each of {name}", number, 1, maximum)
  if any(a >= b for a, b in itertools.pairwise(numbers)):
    raise UsageError(f"{name} must increase, got {list(numbers)}")


def tabulate_by_frequency(
  loss_sums: np.ndarray,
  target_counts: np.ndarray,
  counts: np.ndarray,
  boundaries: Sequence[int],
) -> list[Metrics]:
  """Returns a row per frequency bucket in the text, the most frequent first.

  Args:
    loss_sums: each word's summed loss as a target.
    target_counts: how often each word was a target.
    counts: how often each word occurs in the training text.
    boundaries: the bucket boundaries. The last belongs to the bucket below it, as in
      the paper's "> 10K", and the others to the bucket above, as in its "< 1K".
  """
  starts = [0, *boundaries[:-1], boundaries[-1] + 1]
  buckets = np.searchsorted(starts, counts, side="right") - 1
  names = [f"{a}-{b - 1}" for a, b in itertools.pairwise(starts)] + [
    f"> {boundaries[-1]}"
  ]
  sums, sizes = (
    np.bincount(buckets, values, len(starts)) for values in (loss_sums, target_counts)
  )
  return [
    {
      "training count": name,
      "tokens": int(size),
      "perplexity": compute_perplexity(total / size),
    }
    for name, total, size in zip(names, sums, sizes, strict=True)
    if size
  ][::-1]


def tabulate_by_context(
  mean_loss: Callable[[int], float], lengths: Sequence[int]
) -> list[Metrics]:
  """Returns a row per context length, the number of tokens between state resets.

  Args:
    mean_loss: maps a context length, or 0 for no reset, to the text's loss.
    lengths: the context lengths.
  """
  full_context = compute_perplexity(mean_loss(0))
  perplexities = {length: compute_perplexity(mean_loss(length)) for length in lengths}
  return [
    {
      "context": length,
      "perplexity": value,
      "above one unbroken pass": value - full_context,
    }
    for length, value in perplexities.items()
  ]

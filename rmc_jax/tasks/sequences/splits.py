"""Divides a table into training, validation and test data."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rmc_jax.data.sequences.table import SequenceTable
from rmc_jax.errors import UsageError


class Spans(NamedTuple):
  """Ranges of row indices, each within one sequence.

  Attributes:
    starts: the first row that the model reads.
    first_scored: the first row whose prediction counts. Earlier ones are context.
    ends: the row after the last.
  """

  starts: np.ndarray
  first_scored: np.ndarray
  ends: np.ndarray

  @property
  def lengths(self) -> np.ndarray:
    return self.ends - self.starts

  def select(self, indices: np.ndarray | slice) -> Spans:
    return Spans(*(array[indices] for array in self))

  def list_rows(self, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns row indices [spans, width], padded with the last, and the scored mask."""
    rows, ends = self.starts[:, None] + np.arange(width), self.ends[:, None]
    is_scored = (rows >= self.first_scored[:, None]) & (rows < ends)
    return np.minimum(rows, ends - 1), is_scored

  def make_row_mask(self, row_count: int) -> np.ndarray:
    """Returns whether each row is scored, for spans whose scored rows are disjoint."""
    changes = np.bincount(self.first_scored, minlength=row_count + 1)
    changes -= np.bincount(self.ends, minlength=row_count + 1)
    return changes.cumsum()[:-1] > 0


def get_sequence_spans(table: SequenceTable) -> Spans:
  return Spans(table.offsets[:-1], table.offsets[:-1], table.offsets[1:])


def split_by_sequence(
  table: SequenceTable, fractions: Mapping[str, float], strata: np.ndarray, seed: int
) -> dict[str, Spans]:
  """Assigns whole sequences at random. Every stratum keeps one for training.

  Args:
    table: the sequences.
    fractions: the fraction to hold out, by split. The rest is "train".
    strata: [sequences], such as their classes. Each is divided in those fractions.
    seed: the seed of the assignment.
  """
  rng, count = np.random.default_rng(seed), len(strata)
  quantiles = np.empty(count)
  for stratum in np.unique(strata):
    members = rng.permutation(np.flatnonzero(strata == stratum))
    quantiles[members] = (np.arange(len(members)) + rng.random()) / len(members)
    quantiles[members[0]] = -1
  sizes = [max(1, round(fraction * count)) for fraction in fractions.values()]
  if sum(sizes) > (quantiles >= 0).sum():
    raise UsageError(
      f"{table.source} has too few sequences ({count}) to hold out {sum(sizes)} and "
      "keep each class for training. Add sequences, correct data.sequence_column or "
      "data.problem, or set --config.data.split=time for targets at each step"
    )
  parts = np.split(np.argsort(-quantiles, stable=True), np.cumsum(sizes))
  spans = get_sequence_spans(table)
  return {
    split: spans.select(np.sort(indices))
    for split, indices in zip([*fractions, "train"], parts, strict=True)
  }


def split_by_time(
  table: SequenceTable, fractions: Mapping[str, float]
) -> dict[str, Spans]:
  """Holds out the latest rows, for the splits in the order of `fractions`.

  With a time column all sequences are divided at the same times, so that none reveals
  the future of another. Without one, each is divided in proportion to its length.
  """
  starts, lengths, times = table.offsets[:-1], table.lengths, table.times
  if times is None:
    steps = np.arange(table.offsets[-1]) - starts.repeat(lengths)
    times = (steps + 0.5) / lengths.repeat(lengths)
  quantiles = 1 - np.cumsum(list(fractions.values())[::-1])[::-1]
  cutoffs = np.quantile(times, quantiles, method="higher")
  bounds = [starts + np.add.reduceat(times < t, starts, dtype=int) for t in cutoffs]
  bounds = [starts, *bounds, starts + lengths]
  return {
    split: Spans(starts, first, end).select(first < end)
    for split, first, end in zip(
      ["train", *fractions], bounds, bounds[1:], strict=False
    )
  }


def shift_spans(spans: Spans, horizon: int) -> Spans:
  """Returns the rows that predict the scored rows of `spans`, `horizon` steps ahead."""
  first_scored = np.maximum(spans.starts, spans.first_scored - horizon)
  shifted = Spans(spans.starts, first_scored, spans.ends - horizon)
  return shifted.select(shifted.first_scored < shifted.ends)


def make_windows(spans: Spans, size: int, stride: int) -> Spans:
  """Divides spans into windows of at most `size` rows that score each row once.

  A window scores `stride` rows after its context. At the start of a sequence, where
  there is no context, it scores all of its rows.
  """
  first_ends = np.maximum(spans.starts + size, spans.first_scored + stride)
  counts = 1 + np.maximum(0, -((first_ends - spans.ends) // stride))
  owners = np.repeat(np.arange(len(counts)), counts)
  indices = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
  ends = first_ends[owners] + stride * indices
  first_scored = np.where(indices == 0, spans.first_scored[owners], ends - stride)
  return Spans(ends - size, first_scored, np.minimum(ends, spans.ends[owners]))

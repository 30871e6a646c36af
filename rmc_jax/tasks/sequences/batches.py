"""Iterates over a split in batches of few distinct shapes."""

from collections.abc import Iterator

import numpy as np

from rmc_jax.tasks.sequences.dataset import Batch, Split
from rmc_jax.tasks.sequences.schema import Schema
from rmc_jax.tasks.sequences.splits import Spans, make_windows

_BATCH_SIZE = 64
_MIN_WIDTH = 32


def make_evaluation_windows(spans: Spans, schema: Schema) -> Spans:
  """Returns whole sequences, or for step targets windows that overlap by half."""
  if schema.target_level == "sequence":
    return spans
  return make_windows(spans, schema.window, max(1, schema.window // 2))


def iterate_batches(
  split: Split, schema: Schema, multiple: int = 1
) -> Iterator[tuple[Spans, Batch]]:
  """Yields the evaluation windows, sorted by length, and their batches.

  Every batch has the same size, a multiple of `multiple`. The examples that fill up the
  last one score no row. Widths are powers of two, to limit recompilation.
  """
  windows = make_evaluation_windows(split.spans, schema)
  windows = windows.select(np.argsort(windows.lengths, stable=True))
  count, size = len(windows.starts), -(-_BATCH_SIZE // multiple) * multiple
  for start in range(0, count, size):
    indices = np.arange(start, start + size)
    part = windows.select(np.minimum(indices, count - 1))
    first_scored = np.where(indices < count, part.first_scored, part.ends)
    part = part._replace(first_scored=first_scored)
    width = max(_MIN_WIDTH, 1 << int(part.lengths.max() - 1).bit_length())
    yield part, split.make_batch(part, width)

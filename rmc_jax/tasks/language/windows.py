"""Splitting a token sequence into windows for truncated backpropagation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Windows(NamedTuple):
  """One window per row. Each array is [rows, T].

  Attributes:
    inputs: the token before each target.
    targets: the tokens to predict.
    loss_mask: false for padding.
    resets: true where a row's state is reset.
  """

  inputs: Any
  targets: Any
  loss_mask: Any
  resets: Any


def get_training_windows(
  tokens: np.ndarray, step: int, rows: range, batch_size: int, length: int
) -> Windows:
  """Returns the windows of `rows` at a training step.

  The rows start at evenly spaced offsets of the circular text and read sequentially.
  No token is omitted, and window boundaries shift between epochs. A row's state is
  reset once per epoch, so that the model also learns from the initial state.
  """
  spacing = max(1, len(tokens) // batch_size)
  offsets = step * length + np.arange(length, dtype=np.int64)
  indices = np.array(rows)[:, None] * len(tokens) // batch_size + offsets
  inputs, targets = (tokens[(indices + shift) % len(tokens)] for shift in (-1, 0))
  resets = np.broadcast_to(offsets % max(spacing, length) == 0, indices.shape)
  return Windows(inputs, targets, np.ones(indices.shape, bool), resets)


def iterate_evaluation_windows(
  tokens: np.ndarray,
  first_input: int,
  streams: int,
  rows: int,
  length: int,
  context: int = 0,
) -> Iterator[Windows]:
  """Yields windows that score each token once, in `streams` contiguous segments.

  Rows beyond the streams are padding. `first_input` precedes the first token. With a
  `context`, the state is reset at each multiple of it, and segments start only there.
  """
  unit = context or 1
  unit_count = -(-len(tokens) // unit)
  edges = np.minimum(np.arange(rows + 1), streams) * unit_count // streams * unit
  edges = np.minimum(edges, len(tokens))
  for start in range(0, np.diff(edges).max(), length):
    indices = edges[:-1, None] + start + np.arange(length)
    loss_mask = indices < edges[1:, None]
    indices = np.where(loss_mask, indices, 0)
    inputs = np.where(indices, tokens[indices - 1], first_input).astype(tokens.dtype)
    yield Windows(
      inputs, tokens[indices], loss_mask, (indices % unit == 0) & (context > 0)
    )

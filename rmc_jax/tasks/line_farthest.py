"""Farthest on a line: which of six points is the n-th farthest from a later one?"""

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from rmc_jax.runs.visualizations import Points
from rmc_jax.tasks.ranking import (
  Example,
  Ranking,
  check_examples,
  compute_ranks,
  decode_one_hot,
)

_OBJECT_COUNT, _RANK_COUNT, _POSITION_COUNT = 6, 3, 32


class LineFarthest(Ranking):
  """Farthest on a line, configured by experiments/configs/line_farthest.py.

  Six steps have the input `[position, onehot(label), zeros(3), 0]`, and the query
  is `[position, zeros(6), onehot(rank), 1]`. There are 32 positions from -1 to 1.
  """

  name = "line_farthest"

  def __init__(self, config: ConfigDict) -> None:
    super().__init__(
      config,
      dimension=1,
      code_size=_OBJECT_COUNT + _RANK_COUNT + 1,
      label_count=_OBJECT_COUNT,
      rank_count=_RANK_COUNT,
    )

  def draw(self, key: jax.Array) -> Example:
    """Samples one example, rejecting positions at which two distances tie."""
    position_key, label_key, rank_key = jax.random.split(key, 3)

    def sample_positions(attempt: jax.Array) -> tuple[jax.Array, jax.Array]:
      key = jax.random.fold_in(position_key, attempt)
      return attempt + 1, jax.random.randint(
        key, (_OBJECT_COUNT + 1,), 0, _POSITION_COUNT
      )

    def compute_distances(positions: jax.Array) -> jax.Array:
      return jnp.abs(positions[:-1] - positions[-1])

    def has_tie(positions: jax.Array) -> jax.Array:
      return (
        compute_distances(positions) == compute_distances(positions)[:, None]
      ).sum() > _OBJECT_COUNT

    _, positions = jax.lax.while_loop(
      lambda state: has_tie(state[1]),
      lambda state: sample_positions(state[0]),
      sample_positions(jnp.int32(0)),
    )
    labels = compute_ranks(jax.random.uniform(label_key, (_OBJECT_COUNT,)))
    rank = jax.random.randint(rank_key, (), 0, _RANK_COUNT)
    columns = [
      (2 * positions / (_POSITION_COUNT - 1) - 1)[:, None],
      jax.nn.one_hot(
        jnp.append(labels, _OBJECT_COUNT + rank), _OBJECT_COUNT + _RANK_COUNT
      ),
      (jnp.arange(_OBJECT_COUNT + 1) == _OBJECT_COUNT)[:, None],
    ]
    target = (labels * (compute_ranks(compute_distances(positions)) == rank)).sum()
    return Example(jnp.hstack(columns), jnp.int32(_OBJECT_COUNT + 1), rank, target)

  def check_codes(self, codes: np.ndarray) -> None:
    indices = decode_one_hot("label or rank", codes[..., :-1])
    is_query = indices >= _OBJECT_COUNT
    check_examples(codes[..., -1] == is_query, "a flag that is 1 only with a rank")
    if codes.ndim > 2:
      labels = np.sort(indices[:, :-1])
      check_examples(labels == np.arange(_OBJECT_COUNT), "each label exactly once")
      check_examples(is_query[:, -1], "a rank at its last step")

  def get_points(self, example: Example) -> Points:
    inputs = np.asarray(example.inputs)
    labels = inputs[:_OBJECT_COUNT, 1 : 1 + _OBJECT_COUNT].argmax(1).tolist()
    answer = labels.index(example.target)
    return Points(inputs[:, :1], [*map(str, labels), "?"], _OBJECT_COUNT, answer)

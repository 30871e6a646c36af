"""Samples examples of Nth Farthest (the paper's appendix A.1) on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rmc_jax.tasks.ranking import Example, compute_ranks


class Stage(NamedTuple):
  """A curriculum stage, padded to the full task's shapes. Its fields may be traced.

  Attributes:
    objects: the number of vectors. Their labels are a permutation of `range(objects)`.
    coordinates: the number of nonzero coordinates.
    ranks: the number of ranks that can be queried, from the farthest.
    close_calls: if not 0, oversamples questions that are near a tie. A question has
      half the weight of a tie if its margin to the nearest other squared distance is
      this many standard deviations of a squared distance.
  """

  objects: Any
  coordinates: Any
  ranks: Any
  close_calls: Any = 0.0

  def compute_chance_accuracy(self) -> float:
    """Returns the accuracy of ignoring the vectors: m always has the last rank."""
    return (1 + (self.ranks == self.objects)) / (
      self.objects - (self.ranks < self.objects)
    )


# The variance of (a - b)² for a and b uniform on (-1, 1): 16/15 - (2/3)².
_VARIANCE = 28 / 45


def sample_example(
  key: jax.Array, num_vectors: int, dimension: int, stage: Stage | None = None
) -> Example:
  """Samples one example of the full task, or of `stage`.

  Its inputs are [K, D + 3K]: each step's vector, and its label, n and m one-hot.
  """
  if stage is None:
    stage = Stage(num_vectors, dimension, num_vectors)
  vector_key, label_key, question_key = jax.random.split(key, 3)
  object_mask = jnp.arange(num_vectors) < stage.objects
  vectors = jax.random.uniform(vector_key, (num_vectors, dimension), minval=-1)
  vectors *= jnp.arange(dimension) < stage.coordinates
  labels = compute_ranks(
    jnp.where(object_mask, jax.random.uniform(label_key, object_mask.shape), -1)
  )

  # Each pair of a reference (the row) and an answer (the column) is one question.
  distances = jnp.where(object_mask, jnp.square(vectors - vectors[:, None]).sum(-1), -1)
  ranks = jax.vmap(compute_ranks)(distances)
  competitor_mask = object_mask & ~jnp.eye(num_vectors, dtype=bool)
  margins = jnp.abs(distances[..., None] - distances[:, None])
  margins = margins.min(-1, where=competitor_mask, initial=jnp.inf)
  width = jnp.square(stage.close_calls) * stage.coordinates * _VARIANCE
  weights = jnp.where(width > 0, width / (width + jnp.square(margins)), 1)
  weights *= object_mask[:, None] & (ranks < stage.ranks)
  question = jax.random.categorical(question_key, jnp.log(weights).ravel())
  reference, answer = jnp.divmod(question, num_vectors)

  rank = ranks[reference, answer]
  codes = jnp.stack(jnp.broadcast_arrays(labels, rank, labels[reference]), 1)
  codes = jax.nn.one_hot(codes, num_vectors).reshape(num_vectors, -1)
  inputs = jnp.concatenate([vectors, codes], 1) * object_mask[:, None]
  return Example(inputs, object_mask.sum(), rank, labels[answer])

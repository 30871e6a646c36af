"""One split of bAbI as arrays, and the windows of it that the model reads."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.tasks.babi.files import Line, Stories
from rmc_jax.tasks.babi.vocabulary import Vocabulary

NO_QUESTION = -1
START = -1  # The line index of a stream that has read nothing.


class Window(NamedTuple):
  """Consecutive lines, in which one story follows another.

  Attributes:
    tokens: [..., T, max_words].
    answers: [..., T]: the class, or `NO_QUESTION`. An answer that no training story has
      is the number of classes, which no model predicts.
    task_indices: [..., T], into `Vocabulary.task_numbers`.
    resets: [..., T], true at a story's first line.
  """

  tokens: Any
  answers: Any
  task_indices: Any
  resets: Any


class Dataset:
  """All lines of a split, in order. Each distinct line is stored once.

  Attributes:
    mean_story_lengths: in lines, for each task.
  """

  def __init__(self, stories: Stories, vocabulary: Vocabulary) -> None:
    distinct: dict[tuple[int, Line], int] = {}
    self._line_ids = np.array(
      [
        distinct.setdefault((task_index, line), len(distinct))
        for task_index, task_stories in enumerate(stories.values())
        for story in task_stories
        for line in story
      ],
      np.int32,
    )
    classes = {answer: index for index, answer in enumerate(vocabulary.answers)}
    classes[""] = NO_QUESTION
    unknown_class = len(vocabulary.answers)
    self._distinct = (
      vocabulary.encode_lines(line.text for _, line in distinct),
      np.array([classes.get(line.answer, unknown_class) for _, line in distinct], "i4"),
      np.array([task_index for task_index, _ in distinct], np.int32),
    )
    lengths = [len(story) for task in stories.values() for story in task]
    self._story_starts = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    self._is_start = np.zeros(len(self._line_ids) + 1, bool)
    self._is_start[[*self._story_starts, -1]] = True
    self._story_counts = np.array(list(map(len, stories.values())), np.int32)
    line_counts = np.bincount(self._distinct[2][self._line_ids])
    self.mean_story_lengths = line_counts / self._story_counts

  def compute_digest(self) -> str:
    arrays = self._line_ids, self._is_start, *self._distinct
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

  def sample_window(
    self, key: jax.Array, last_index: jax.Array, task_logits: jax.Array, length: int
  ) -> tuple[jax.Array, Window]:
    """Continues after the line `last_index`, and samples a story whenever one ends.

    Returns the index of the window's last line, and the window.
    """
    task_key, story_key = jax.random.split(key)
    tasks = jax.random.categorical(task_key, task_logits, shape=(length,))
    counts = jnp.asarray(self._story_counts)
    first_stories = (jnp.cumsum(counts) - counts)[tasks]
    stories = first_stories + jax.random.randint(story_key, (length,), 0, counts[tasks])
    is_start = jnp.asarray(self._is_start)

    def read_line(index: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
      index = jnp.where(is_start[index + 1], start, index + 1)
      return index, index

    starts = jnp.asarray(self._story_starts)[stories]
    last_index, indices = jax.lax.scan(read_line, last_index, starts)
    line_ids = jnp.asarray(self._line_ids)[indices]
    arrays = (jnp.asarray(array)[line_ids] for array in self._distinct)
    return last_index, Window._make([*arrays, is_start[indices]])

  def iterate_windows(self, row_count: int, length: int) -> Iterator[Window]:
    """Yields windows [row_count, length] that hold each story once, within one row."""
    line_count = len(self._line_ids)
    boundaries = np.flatnonzero(self._is_start)
    even_edges = np.arange(row_count + 1) * line_count // row_count
    edges = boundaries[np.searchsorted(boundaries, even_edges)]
    for offset in range(0, np.diff(edges).max(), length):
      indices = edges[:-1, None] + offset + np.arange(length)
      is_valid = indices < edges[1:, None]
      indices = np.where(is_valid, indices, 0)
      tokens, answers, tasks = (a[self._line_ids[indices]] for a in self._distinct)
      answers = np.where(is_valid, answers, NO_QUESTION)
      yield Window(tokens, answers, tasks, self._is_start[indices])

"""The pretrained Nth Farthest model's accuracy and speed on users' kinds of vectors."""

import functools
import time
from typing import Any

import numpy as np

import rmc_jax as rmc
from rmc_jax.formatting import format_markdown_table

_QUESTION_COUNT = 4096


def main() -> None:
  model, rng = rmc.load("pretrained:nth_farthest"), np.random.default_rng(0)
  task: Any = model.task
  answer_questions = functools.partial(task.answer_questions, model.params)
  shape = _QUESTION_COUNT, 8, 16
  distributions = {
    "Uniform": rng.uniform(0, 100, shape),
    "Normal": rng.normal(size=shape),
    "Log-normal": rng.lognormal(size=shape),
    "Normal, with deviation 1/i in coordinate i": rng.normal(size=shape)
    / np.arange(1, 17),
    "Uniform in a plane": rng.random(shape) * (np.arange(16) < 2),
  }
  n, m = rng.integers(8, size=(2, _QUESTION_COUNT)) + np.array([[1], [0]])
  rows = [["Coordinates", "Accuracy"]]
  for name, vectors in distributions.items():
    answer = answer_questions(vectors, n, m)
    rows.append([name, f"{np.mean(answer.prediction == answer.exact):.0%}"])
  print(format_markdown_table(rows))
  for count in (1, _QUESTION_COUNT):
    arguments = distributions["Uniform"][:count], n[:count], m[:count]
    answer_questions(*arguments)  # Compiles.
    start = time.process_time()
    answer_questions(*arguments)
    print(f"{count} question(s): {1000 * (time.process_time() - start):.1f} CPU ms")


if __name__ == "__main__":
  main()

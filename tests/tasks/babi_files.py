"""Small files in bAbI's format."""

import numpy as np


def write_babi_files(directory, seed=0):
  """Writes two tasks, each with 20 training and 7 test stories of one question."""
  rng = np.random.default_rng(seed)
  directory.mkdir(parents=True)
  for task in (1, 2):
    for split, story_count in {"train": 20, "test": 7}.items():
      rows = []
      for _ in range(story_count):
        names = rng.choice(["Mary", "John"], rng.integers(1, 4 * task))
        rooms = rng.choice(["garden", "office", "bathroom", "hallway"], len(names))
        verbs = rng.choice(["went", "moved", "travelled"], len(names))
        for index, words in enumerate(zip(names, verbs, rooms, strict=True), 1):
          rows.append("{} {} {} to the {}.\n".format(index, *words))
        rows.append(f"{len(names) + 1} Where is {names[-1]}? \t{rooms[-1]}\t1\n")
      (directory / f"qa{task}_name_{split}.txt").write_text("".join(rows))
  return directory

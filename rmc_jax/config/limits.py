"""Rejects sizes that would hang tracing or exhaust the host's memory."""

import re
from collections.abc import Mapping
from typing import Any

from rmc_jax.validation import check_size

MAX_SEQUENCE_LENGTH = 2**24  # Of an export, a sample or an evaluation context.
# By dotted key. These sizes set the length of a loop or of an array on the host, which
# `check_memory` does not see. docs/scaling.md lists them.
_MAX_SIZES = {
  r"batch_size|sharding\.accumulate": 2**24,
  r"steps_per_dispatch": 2**16,
  r"optimizer\.\w+_(steps|every)|(log|eval|checkpoint)_every": 2**31 - 1,
  r"model\..*(layers|num_blocks|num_read_hops)": 2**8,
  r"model\..*(mem_slots|heads|memory_rows|num_cells)": 2**14,
  r"data\.(valid_examples|test_examples|random_words)|env\.max_steps": 2**24,
  r"data\.(length|window)|learner\.unroll|curriculum\.window": 2**18,
  r"data\.(num_vectors|dimension|eval_streams)": 2**16,
  r"data\.(nesting|extra_digits)": 2**8,
}


def check_sizes(values: Mapping[str, Any]) -> None:
  """Raises a UsageError if an integer of a flattened config is above its limit."""
  for key, value in values.items():
    for pattern, maximum in _MAX_SIZES.items():
      if re.fullmatch(pattern, key) and isinstance(value, int) and value > maximum:
        check_size(key, value, 0, maximum)

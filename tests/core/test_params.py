import jax
import numpy as np

from rmc_jax.core.params import find_shape_mismatches


def test_find_shape_mismatches_compares_flat_and_nested_trees():
  actual = {"a/bias": np.zeros(3), "a/kernel": np.zeros((2, 3)), "c": np.zeros(())}
  kernel = jax.ShapeDtypeStruct((4, 3), np.float32)
  assert find_shape_mismatches(actual, actual) == []
  assert find_shape_mismatches(
    actual, {"a": {"bias": (3,), "kernel": kernel}, "b": (1,)}
  ) == [("a/kernel", (2, 3), (4, 3)), ("b", None, (1,)), ("c", (), None)]

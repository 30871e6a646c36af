"""The examples in the library's docstrings run and print the documented values."""

import doctest
import importlib
import pkgutil

import pytest

PACKAGES = ("rmc_jax.core", "rmc_jax.cells", "rmc_jax.nnx")
EXAMPLES = [
  example
  for package in map(importlib.import_module, PACKAGES)
  for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
  for example in doctest.DocTestFinder().find(importlib.import_module(module.name))
  if example.examples
]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_example_prints_documented_output(example):
  example.globs.clear()  # An example must import all that it uses.
  assert doctest.DocTestRunner().run(example).failed == 0

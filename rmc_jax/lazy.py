"""Exports that a package imports on first access."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def make_lazy_exports(
  package: str, submodules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
  """Returns the `__getattr__` and the `__dir__` of a package.

  Args:
    package: the package's `__name__`.
    submodules: for each exported name, the submodule that defines it. A name that maps
      to itself exports the submodule.
  """

  def get_attribute(name: str) -> Any:
    if name not in submodules:
      raise AttributeError(f"module {package!r} has no attribute {name!r}")
    module = importlib.import_module(f"{package}.{submodules[name]}")
    return module if submodules[name] == name else getattr(module, name)

  def list_attributes() -> list[str]:
    return sorted({*vars(sys.modules[package]), *submodules})

  return get_attribute, list_attributes

"""Argument checks. Each raises a UsageError that names the field and its value."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from rmc_jax.errors import UsageError


def check_size(
  name: str, value: Any, minimum: int = 1, maximum: float = math.inf
) -> None:
  """Requires an integer from `minimum` to `maximum`."""
  is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
  if not is_integer or value < minimum:
    raise UsageError(f"{name} must be an integer of at least {minimum}, got {value!r}")
  if value > maximum:
    raise UsageError(f"{name} must be at most {maximum}, got {value}")


def check_number(
  name: str, value: Any, minimum: float = -math.inf, below: float = math.inf
) -> None:
  """Requires a finite number in [minimum, below)."""
  is_finite = isinstance(value, numbers.Real) and math.isfinite(value)
  if not is_finite or not minimum <= value < below:
    raise UsageError(
      f"{name} must be a finite number in [{minimum}, {below}), got {value!r}"
    )


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
  """Requires one of `choices`."""
  if value not in tuple(choices):
    allowed = ", ".join(map(repr, choices))
    raise UsageError(f"{name} must be one of {allowed}, got {value!r}")

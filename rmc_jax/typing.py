"""Type aliases that several packages share."""

from typing import Any

PyTree = Any
JsonDict = dict[str, Any]
Metrics = dict[str, Any]  # Numbers, or arrays of them, by name.

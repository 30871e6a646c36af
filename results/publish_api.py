"""Generates docs/api.md from the signatures and docstrings of the public names."""

import annotationlib
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rmc_jax.formatting import format_markdown_table
from rmc_jax.trained import TrainedModel

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_MAX_FIELDS = 7  # The signature of a class with more is abbreviated.
_INTRODUCTION = """# API

The public names, with the first line of each docstring. `help()` gives the arguments
and examples. `python -m results.publish_api` generates this page.
"""

# Each section's text, and its modules' names. An empty string stands for `__all__`.
_SECTIONS = {
  "The core and the cells": (
    "[The library](library.md) has examples, and [the core](core.md) the equations.",
    {"rmc_jax": "", "rmc_jax.nnx": ""},
  ),
  "Custom tasks and training": (
    "[Your own task](own-task.md) has an example. A task supports an optional protocol "
    "by defining its methods.",
    {
      "rmc_jax.train": "",
      "rmc_jax.train.cli": "main",
      "rmc_jax.config": "with_preset",
      "rmc_jax.tasks.cores": "core_config make_core trace_core trace_examples",
      "rmc_jax.sweep.sizing": "match_cell_size",
      "rmc_jax.train.protocols": "Predictor StepPredictor Exportable "
      "StepInputDescriber OutputLabeler InputChecker FilePredictor Sampler FileSampler "
      "Visualizer EarlyStopper Labeler AxisLabels",
      "rmc_jax.runs.visualizations": "Visualizations TraceExample Points",
    },
  ),
  "Environments": (
    "`ActorCritic` trains an agent in any `Environment`: see [RL](rl.md).",
    {"rmc_jax.envs": "", "rmc_jax.tasks.rl": "rl_config"},
  ),
  "Built-in tasks and corpora": (
    "`rmc_jax.data.builders` also has [TFDS builders](language.md) for the corpora.",
    {
      "rmc_jax.tasks": "",
      "rmc_jax.tasks.language": "language_config",
      "rmc_jax.data": "",
    },
  ),
  "Trained models and errors": (
    "`rmc_jax.load` returns a `TrainedModel`: see [trained models](models.md).",
    {
      "rmc_jax.trained": "TrainedModel",
      "rmc_jax.export": "export",
      "rmc_jax.errors": "UsageError TrainingError Interrupted",
    },
  ),
}


def _format_parameters(value: Any) -> str:
  """Returns the parameter list without annotations, or "" for an interface."""
  if isinstance(value, property) or _is_interface(value):
    return ""
  if inspect.isclass(value) and issubclass(value, BaseException):
    return ""
  signature = inspect.signature(
    value, annotation_format=annotationlib.Format.FORWARDREF
  )
  parameters = [
    parameter.replace(annotation=parameter.empty)
    for parameter in signature.parameters.values()
    if parameter.name != "self"
  ]
  text = str(inspect.Signature(parameters))
  if inspect.isclass(value) and (len(parameters) > _MAX_FIELDS or "*args" in text):
    return "(...)"
  return re.sub("<.*?>+", "...", text)  # A function's repr holds its address.


def _is_interface(value: Any) -> bool:
  """Returns whether `value` is a class that users implement or get, but never call."""
  return getattr(value, "_is_protocol", False) or value is TrainedModel


def _make_rows(name: str, value: Any) -> Iterator[list[str]]:
  """Yields the row of `value`, and for an interface those of its methods."""
  summary = (value.__doc__ or "").partition("\n")[0].replace("|", r"\|")
  yield [f"`{name}{_format_parameters(value)}`", summary]
  if _is_interface(value):
    for member_name, member in vars(value).items():
      is_method = inspect.isfunction(member) or isinstance(member, property)
      if is_method and (member_name == "__call__" or member_name[0] != "_"):
        yield from _make_rows(f"{name}.{member_name}", member)


def render_page() -> str:
  """Returns the Markdown of the page."""
  blocks = [_INTRODUCTION]
  for title, (text, modules) in _SECTIONS.items():
    blocks += [f"## {title}\n", f"{text}\n"]
    for module, names in modules.items():
      rows = [[f"In `{module}`", "Description"]]
      for name in names.split() or importlib.import_module(module).__all__:
        rows += _make_rows(name, pkgutil.resolve_name(f"{module}:{name}"))
      blocks.append(format_markdown_table(rows))
  return "\n".join(blocks)


if __name__ == "__main__":
  PAGE.write_text(render_page(), "utf-8")

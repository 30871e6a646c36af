"""The one training loop, for any `Task`."""

from typing import TYPE_CHECKING

from rmc_jax.config import base_config, schedule
from rmc_jax.lazy import make_lazy_exports
from rmc_jax.train.soap import scale_by_soap
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Task, Traced

if TYPE_CHECKING:
  from rmc_jax.train.runner import run

__all__ = [
  "Evaluator",
  "Loss",
  "Mean",
  "Stream",
  "Task",
  "Traced",
  "base_config",
  "run",
  "scale_by_soap",
  "schedule",
]

# These import Orbax and Plotly, which defining a task or a preset does not need.
__getattr__, __dir__ = make_lazy_exports(__name__, {"run": "runner", "cli": "cli"})

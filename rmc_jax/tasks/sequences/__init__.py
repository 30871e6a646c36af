"""Classification, regression and forecasting on a user's own sequences."""

from rmc_jax.data.sequences.arrays import from_arrays
from rmc_jax.tasks.sequences.config import sequences_config
from rmc_jax.tasks.sequences.task import Sequences

__all__ = ["Sequences", "from_arrays", "sequences_config"]

"""Learning to Execute: read a program character by character, and write its result."""

from rmc_jax.tasks.execute.programs import Example, Programs
from rmc_jax.tasks.execute.task import LearningToExecute

__all__ = ["Example", "LearningToExecute", "Programs"]

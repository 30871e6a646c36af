"""The built-in tasks, by the name that their runs record."""

from rmc_jax import tasks
from rmc_jax.tasks.base import CellTask

BUILT_IN_TASKS: dict[str, type[CellTask]] = {
  task.name: task
  for task in (getattr(tasks, name) for name in tasks.__all__)
  # These base classes also need an environment or a corpus, which no run records.
  if task not in (tasks.ActorCritic, tasks.LanguageModelling)
}

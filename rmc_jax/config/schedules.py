"""Fits a preset's learning rate schedule to `num_steps`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict, FieldReference


class Cycle(NamedTuple):
  """The lengths of one warmup, constant phase and decay."""

  warmup_steps: int
  constant_steps: int
  decay_steps: int


class _DefaultValue(FieldReference):
  """A schedule key that follows `num_steps` until the user assigns it.

  Comparing values could not detect an assignment of the preset's own value.
  """

  def __init__(self, value: Any, cycle: Cycle, num_steps: int) -> None:
    super().__init__(value)
    self.cycle, self.num_steps, self.is_overridden = cycle, num_steps, False

  def set(self, value: Any, type_safe: bool = True) -> None:
    super().set(value, type_safe)
    self.is_overridden = True

  def __setstate__(self, state: dict[str, Any]) -> None:
    self.__dict__.update(state)  # The base class would drop this class's attributes.


def _get_end_step(optimizer: Mapping[str, Any]) -> int:
  """Returns the step at which the last decay ends."""
  restarts = optimizer["restarts"]
  return sum(restarts[-1] if restarts else (optimizer[key] for key in Cycle._fields))


def link_schedule(config: ConfigDict) -> None:
  """Makes a schedule that decays until `config.num_steps` follow changes to it."""
  optimizer = config.optimizer
  if not optimizer.decay_steps or _get_end_step(optimizer) != config.num_steps:
    return
  cycle = Cycle(*(optimizer[key] for key in Cycle._fields))
  with optimizer.unlocked():
    for key in (*Cycle._fields, "restarts"):
      value = optimizer[key]
      del optimizer[key]
      optimizer[key] = _DefaultValue(value, cycle, config.num_steps)


def _fit_cycle(preset: Cycle, length: int, overrides: Mapping[str, int]) -> Cycle:
  """Returns a cycle of `length` steps in the proportions of `preset`.

  The warmup keeps its length while that is at most a tenth of the cycle, because the
  optimizer's statistics need as many steps to settle in a short run as in a long one.
  """
  warmup, constant, decay = map(overrides.get, Cycle._fields)
  if warmup is None:
    limit = max(length // 10, preset.warmup_steps * length // sum(preset))
    if constant is not None and decay is not None and constant + decay <= length:
      limit = length - constant - decay
    warmup = min(preset.warmup_steps, limit)
  remaining = max(length - warmup, 0)
  if constant is None and decay is not None:
    constant = max(remaining - decay, 0)
  elif constant is None:
    constant = remaining * preset.constant_steps // sum(preset[1:])
  if decay is None:
    decay = max(remaining - constant, 1)
  return Cycle(warmup, constant, decay)


def derive_schedule(
  config: ConfigDict, stored_config: Mapping[str, Any] | None = None, step: int = 0
) -> dict[str, Any]:
  """Returns values for the keys of `config.optimizer` that follow `num_steps`.

  Args:
    config: the requested config. Keys that the user assigned are not returned.
    stored_config: the config of the run to resume, or None for a new run.
    step: the step which that run has reached. Earlier learning rates never change.
  """
  defaults = {
    key: field
    for key, field in config.optimizer.items(preserve_field_references=True)
    if isinstance(field, _DefaultValue) and not field.is_overridden
  }
  if not defaults:
    return {}
  preset, num_steps = next(iter(defaults.values())), config.num_steps
  overrides = {k: config.optimizer[k] for k in Cycle._fields if k not in defaults}
  if stored_config is not None and (step or stored_config["num_steps"] == num_steps):
    values = dict(stored_config["optimizer"])
    old_num_steps = stored_config["num_steps"]
    # A run that stopped before the end of its decay continues that decay.
    is_covered = old_num_steps < num_steps <= _get_end_step(values)
    can_restart = values["decay_steps"] and len(overrides) < len(Cycle._fields)
    if num_steps != old_num_steps and can_restart and not is_covered:
      restarts = [restart for restart in values["restarts"] if restart[0] < step]
      if (length := num_steps - step) > 0:
        warmup = preset.cycle.warmup_steps or length // 20
        cycle = preset.cycle._replace(warmup_steps=warmup)
        restarts.append((step, *_fit_cycle(cycle, length, overrides)))
      values["restarts"] = restarts
    values["restarts"] = tuple(map(tuple, values["restarts"]))
  elif num_steps == preset.num_steps:
    values = config.optimizer.to_dict()
  else:
    values = _fit_cycle(preset.cycle, num_steps, overrides)._asdict() | {"restarts": ()}
  return {key: values[key] for key in defaults}

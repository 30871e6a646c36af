"""The `optimizer` section of a config."""

import dataclasses

from rmc_jax.errors import UsageError
from rmc_jax.validation import check_choice, check_number, check_size


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
  """The `optimizer` section of a config.

  The learning rate warms up linearly, stays constant, decays, and then stays at
  `final_scale`. `schedules.py` fits a preset's lengths to `num_steps`.

  Attributes:
    name: "adam", "adamw", "rmsprop", "muon" or "soap". The last two use Adam for
      vectors and for parameters with "embedding" in their name.
    learning_rate: the peak learning rate.
    warmup_steps: the length of the warmup.
    constant_steps: the number of steps at the peak learning rate.
    decay_steps: the length of the decay; 0 disables it.
    final_scale: the learning rate after the decay, as a fraction of the peak.
    b1: the decay rate of the first moment.
    b2: the decay rate of the second moment.
    eps: added to the square root of the second moment. "rmsprop", which has no
      momentum, adds it inside the square root.
    weight_decay: decoupled weight decay of matrices. It must be 0 for "adam".
    clip_norm: the global norm for gradient clipping; 0 disables it.
    refresh_every: updates between SOAP's eigendecompositions.
    restarts: further cycles as (start step, warmup, constant and decay steps). Each
      warms up from the learning rate at its start step. Extending a run appends one.
    decay_power: the exponent of the polynomial decay. 1 is linear, and a higher one
      makes more of the updates at a low learning rate.
  """

  name: str = "adam"
  learning_rate: float = 1e-3
  warmup_steps: int = 0
  constant_steps: int = 0
  decay_steps: int = 0
  final_scale: float = 0.01
  b1: float = 0.9
  b2: float = 0.999
  eps: float = 1e-8
  weight_decay: float = 0.0
  clip_norm: float = 0.0
  refresh_every: int = 25
  restarts: tuple[tuple[int, int, int, int], ...] = ()
  decay_power: float = 1.0

  def __post_init__(self) -> None:
    check_choice(
      "optimizer.name", self.name, ("adam", "adamw", "rmsprop", "muon", "soap")
    )
    for name in ("learning_rate", "final_scale", "eps", "weight_decay", "clip_norm"):
      check_number(f"optimizer.{name}", getattr(self, name), 0)
    check_number("optimizer.decay_power", self.decay_power, 0.01)
    for name in ("b1", "b2"):
      check_number(f"optimizer.{name}", getattr(self, name), 0, 1)
    for name in ("warmup_steps", "constant_steps", "decay_steps"):
      check_size(f"optimizer.{name}", getattr(self, name), 0)
    if not isinstance(self.restarts, tuple) or not all(
      isinstance(restart, tuple) and len(restart) == 4 for restart in self.restarts
    ):
      raise UsageError(
        "optimizer.restarts must be a tuple of (start, warmup, constant, decay) "
        f"tuples, got {self.restarts!r}"
      )
    for restart in self.restarts:
      for steps in restart:
        check_size("each value of optimizer.restarts", steps, 0)
    check_size("optimizer.refresh_every", self.refresh_every)
    if self.name == "adam" and self.weight_decay:
      raise UsageError(
        f"optimizer.weight_decay is {self.weight_decay}, but optimizer.name='adam' "
        "has none; set it to 0, or use 'adamw'"
      )

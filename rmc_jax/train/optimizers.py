"""Optimizers and the learning rate schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from rmc_jax.config.optimizer import OptimizerConfig
from rmc_jax.train.soap import scale_by_soap


def _mask_matrices(params: Any) -> Any:
  return jax.tree.map(lambda leaf: leaf.ndim == 2, params)


def _mask_hidden_matrices(params: Any) -> Any:
  """Returns a mask that is true for matrices other than embedding tables."""
  return jax.tree.map_with_path(
    lambda path, leaf: leaf.ndim == 2 and "embedding" not in jax.tree_util.keystr(path),
    params,
  )


class Optimizer(OptimizerConfig):
  """The learning rate schedule and the Optax transformation of a config."""

  def get_learning_rate(self, step: Any) -> Any:
    """Returns the learning rate of the update after `step` completed updates."""
    schedule = self._make_cycle(
      0.0, self.warmup_steps, self.constant_steps, self.decay_steps
    )
    for start, *lengths in self.restarts:
      cycle = self._make_cycle(schedule(start), *lengths)
      schedule = optax.join_schedules([schedule, cycle], [start])
    return schedule(step)

  def _make_cycle(
    self, initial_value: Any, warmup_steps: int, constant_steps: int, decay_steps: int
  ) -> optax.Schedule:
    decay = optax.polynomial_schedule(
      1.0,
      self.final_scale,
      self.decay_power,
      decay_steps,
      warmup_steps + constant_steps,
    )

    def get_learning_rate(step: Any) -> Any:
      warmup = jnp.minimum(1, (step + 1) / max(warmup_steps, 1))
      return (initial_value + (self.learning_rate - initial_value) * warmup) * decay(
        step
      )

    return get_learning_rate

  def build(self) -> optax.GradientTransformation:
    clip = (
      optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
    )
    if self.name == "soap":
      scale = scale_by_soap(
        self.b1,
        self.b2,
        self.eps,
        refresh_every=self.refresh_every,
        mask=_mask_hidden_matrices,
      )
    elif self.name == "muon":
      scale = self._build_muon()
    elif self.name == "rmsprop":
      scale = optax.scale_by_rms(self.b2, self.eps)
    else:
      scale = optax.scale_by_adam(self.b1, self.b2, self.eps)
    return optax.chain(
      clip,
      scale,
      optax.add_decayed_weights(self.weight_decay, _mask_matrices),
      optax.scale_by_learning_rate(self.get_learning_rate),
    )

  def _build_muon(self) -> optax.GradientTransformation:
    def get_dimension_numbers(params: Any) -> Any:
      matrix = optax.contrib.MuonDimensionNumbers(0, 1)
      return jax.tree.map(
        lambda is_matrix: matrix if is_matrix else None, _mask_hidden_matrices(params)
      )

    # A learning rate of -1 gives the unscaled direction, which `build` then scales.
    return optax.contrib.muon(
      -1.0,
      beta=self.b1,
      eps=self.eps,
      adam_b1=self.b1,
      adam_b2=self.b2,
      muon_weight_dimension_numbers=get_dimension_numbers,
      consistent_rms=0.2,  # Adam's update RMS, so that both share a learning rate.
    )

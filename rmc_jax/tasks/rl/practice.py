"""Easier levels of BoxWorld, used only for training. docs/rl.md gives the reasons."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.envs.boxworld import BoxWorld, State
from rmc_jax.validation import check_number, check_size


@dataclasses.dataclass(frozen=True)
class _PracticeBoxWorld(BoxWorld):
  fewer_boxes: float = 0.0
  hue_bias: float = 0.0

  def reset(self, key: jax.Array) -> State:
    choice_key, key = jax.random.split(key)
    easy = dataclasses.replace(self, min_path=1, min_distractors=0)
    choose = functools.partial(
      jnp.where, jax.random.bernoulli(choice_key, self.fewer_boxes)
    )
    return jax.tree.map(choose, BoxWorld.reset(easy, key), BoxWorld.reset(self, key))

  def _shuffle_hues(self, key: jax.Array, hues: jax.Array) -> jax.Array:
    """Sorting by Gumbel noise plus log weights samples without replacement."""
    first, rest = jax.random.gumbel(key, (2, len(hues)))
    rest += self.hue_bias * jnp.cos(2 * jnp.pi * hues / len(hues))
    return jnp.argsort(-rest.at[first.argmax()].set(jnp.inf))


def make_practice_env(
  env: BoxWorld, min_side: int, fewer_boxes: float, hue_bias: float
) -> BoxWorld:
  """Returns `env` with easier levels mixed in.

  Args:
    env: the evaluation environment.
    min_side: the minimum side of a sampled room.
    fewer_boxes: the fraction of levels that may have one box and no distractor.
    hue_bias: each key in a box on the path has a hue at angle a from red with a
      weight of exp(hue_bias * cos a). The loose key's hue stays uniform.
  """
  check_size("practice.min_side", min_side, 5, BoxWorld.min_side)
  check_number("practice.fewer_boxes", fewer_boxes, 0, np.nextafter(1, 2))
  check_number("practice.hue_bias", hue_bias, 0)
  fields = dataclasses.asdict(env) | {"min_side": min(min_side, env.min_side)}
  return _PracticeBoxWorld(**fields, fewer_boxes=fewer_boxes, hue_bias=hue_bias)

"""The enhanced core's time as a multiple of the paper's, at 8 slots."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import rmc_jax as rmc
from benchmarks.worker import measure_min_seconds
from rmc_jax.formatting import format_markdown_table

# Heads, head size, batch size, steps and input size.
_SHAPES = ((2, 24, 32, 24, 32), (4, 32, 64, 32, 64), (8, 32, 200, 8, 40))
_ROUNDS = 3


def _make_cases(config: rmc.RMCConfig, xs: jax.Array) -> list[Callable[[], Any]]:
  """Returns `step` at batch 1, `unroll`, and the gradient of `unroll`."""
  params = rmc.init_params(jax.random.key(0), config, xs.shape[-1:])
  memory = rmc.initial_memory(config, xs.shape[:1])

  def unroll(params: Any, xs: jax.Array) -> jax.Array:
    return rmc.unroll(params, config, memory, xs)[1]

  step = jax.jit(lambda params, memory, x: rmc.step(params, config, memory, x))
  gradient = jax.jit(jax.grad(lambda *args: jnp.square(unroll(*args)).mean()))
  calls = (
    functools.partial(step, params, memory[:1], xs[:1, 0]),
    functools.partial(jax.jit(unroll), params, xs),
    functools.partial(gradient, params, xs),
  )
  return [functools.partial(_call_and_wait, call) for call in calls]


def _call_and_wait(call: Callable[[], Any]) -> Any:
  return jax.block_until_ready(call())


def main() -> None:
  rows = [["Slot width, batch, steps", "`step` at batch 1", "`unroll`", "Its gradient"]]
  for heads, head_size, *input_shape in _SHAPES:
    xs = jax.random.normal(jax.random.key(1), input_shape)
    sizes: dict[str, Any] = {"mem_slots": 8, "num_heads": heads, "head_size": head_size}
    configs = rmc.RMCConfig.enhanced(**sizes), rmc.RMCConfig(**sizes)
    rows.append([f"{heads * head_size}, {input_shape[0]}, {input_shape[1]}"])
    for pair in zip(*(_make_cases(config, xs) for config in configs), strict=True):
      rounds = [list(map(measure_min_seconds, pair)) for _ in range(_ROUNDS)]
      enhanced, paper = map(min, zip(*rounds, strict=True))
      rows[-1].append(f"{enhanced / paper:.2f}")
  print(format_markdown_table(rows))


if __name__ == "__main__":
  main()

"""The CPU time of each interface's gradient, as a multiple of that of `unroll`."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import rmc_jax as rmc
from benchmarks.ours import make_grad_fn
from rmc_jax.formatting import format_markdown_table

_SHAPES = ((16, 16, 16), (64, 64, 32))  # Slot width, batch size and steps.
_INPUT_SIZE, _ROUNDS = 32, 10


def _make_cases(config: rmc.RMCConfig, xs: jax.Array) -> dict[str, Callable[[], Any]]:
  layer = rmc.nnx.RMC(_INPUT_SIZE, config, rngs=nnx.Rngs(0))
  params, memory = layer.get_params(), rmc.initial_memory(config, xs.shape[:1])

  def make_case(xs: jax.Array, **options: Any) -> Callable[[], Any]:
    gradient = jax.jit(
      make_grad_fn(lambda p, xs: rmc.unroll(p, config, memory, xs, **options)[1])
    )
    return lambda: gradient(params, xs)

  gradient = nnx.jit(nnx.grad(lambda layer, xs: jnp.square(layer(xs)[1]).mean()))
  return {
    "`unroll`": make_case(xs),
    "`time_major`": make_case(xs.swapaxes(0, 1), time_major=True),
    "`reverse`": make_case(xs, reverse=True),
    "`nnx.RMC` under `nnx.jit`": lambda: gradient(layer, xs),
  }


def _measure_cpu_seconds(case: Callable[[], Any]) -> float:
  start = time.process_time()
  jax.block_until_ready(case())
  return time.process_time() - start


def main() -> None:
  rows = []
  for width, *shape in _SHAPES:
    config = rmc.RMCConfig.enhanced(mem_slots=4, num_heads=2, head_size=width // 2)
    xs = jax.random.normal(jax.random.key(0), (*shape, _INPUT_SIZE))
    cases = _make_cases(config, xs)
    rounds = [list(map(_measure_cpu_seconds, cases.values())) for _ in range(_ROUNDS)]
    base, *others = map(min, zip(*rounds, strict=True))
    label = ", ".join(map(str, (width, *shape)))
    rows.append([label, f"{base * 1e3:.1f} ms", *(f"{t / base:.2f}" for t in others)])
  print(format_markdown_table([["Slot width, batch, steps", *cases], *rows]))


if __name__ == "__main__":
  main()

"""How the gradient's time and memory grow with ten times the steps, batch or slots."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import rmc_jax as rmc
from benchmarks.ours import make_cell, make_grad_fn
from benchmarks.shapes import MAIN, Shape
from benchmarks.worker import measure_min_seconds
from rmc_jax.formatting import format_markdown_table


def _compile_gradient(
  shape: Shape, result_index: int, **options: Any
) -> tuple[Callable[[], Any], int]:
  """Returns the gradient of a loss on one result of `unroll`, and its temp bytes."""
  config = make_cell(shape, **options).config
  params = rmc.init_params(jax.random.key(0), config, (shape.input_size,))
  memory = rmc.initial_memory(config, (shape.batch,))
  xs = jax.random.normal(jax.random.key(1), shape[-3:])
  function = make_grad_fn(
    lambda params, xs: rmc.unroll(params, config, memory, xs)[result_index]
  )
  compiled: Any = jax.jit(function).lower(params, xs).compile()
  temp_bytes = compiled.memory_analysis().temp_size_in_bytes
  return lambda: jax.block_until_ready(compiled(params, xs)), temp_bytes


def main() -> None:
  base = MAIN["small"]
  run_base, base_bytes = _compile_gradient(base, 1)
  rows = [["Ten times the", "FLOPs", "Time", "Memory"]]
  for name in ("steps", "batch", "slots"):
    shape = base._replace(**{name: 10 * getattr(base, name)})
    run, temp_bytes = _compile_gradient(shape, 1)
    trials = [
      (measure_min_seconds(run), measure_min_seconds(run_base)) for _ in range(4)
    ]
    time_ratio = min(trial[0] for trial in trials) / min(trial[1] for trial in trials)
    ratios = shape.flops / base.flops, time_ratio, temp_bytes / base_bytes
    rows.append([name, *(f"{ratio:.1f}x" for ratio in ratios)])
  print(format_markdown_table(rows))

  short, long = (
    _compile_gradient(base._replace(steps=n), 0, remat=True)[1] for n in (100, 200)
  )
  carry_bytes = (
    base.batch * base.slots * base.heads * base.head_size * jnp.float32.dtype.itemsize
  )
  carry_count = (long - short) / 100 / carry_bytes
  print(f"\nWith remat, each further step takes {carry_count:.2f} carries.")


if __name__ == "__main__":
  main()

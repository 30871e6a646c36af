"""Benchmarks the baseline cells, environments, program generator and tokenizer.

python -m benchmarks.parts [cells] [environments] [programs] [corpus]
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rmc_jax as rmc
from benchmarks.ours import make_grad_fn, make_update_case
from benchmarks.worker import get_peak_mib, measure_min_seconds, time_call
from experiments.configs import learning_to_execute
from rmc_jax.data import Tokenizer, prepare
from rmc_jax.envs import BoxWorld, Environment, MiniPacman, step_batch
from rmc_jax.formatting import format_markdown_table
from rmc_jax.tasks import LearningToExecute

_KEY = jax.random.key(0)


def _time_compiled(function: Any, *arguments: Any) -> float:
  compiled = jax.jit(function).lower(*arguments).compile()
  return measure_min_seconds(lambda: jax.block_until_ready(compiled(*arguments)), 2)


def _time_cell(cell: rmc.Cell, xs: jax.Array) -> tuple[int, float]:
  carry = cell.initialize_carry(None, xs[:, 0].shape)
  variables = jax.jit(cell.init)(_KEY, carry, xs[:, 0])
  grads = make_grad_fn(lambda v, xs: cell.apply(v, carry, xs, method="unroll")[1])  # type: ignore[arg-type,return-value]
  return sum(a.size for a in jax.tree.leaves(variables)), _time_compiled(
    grads, variables, xs
  )


def benchmark_cells() -> None:
  """Each cell's gradient at its size in the paper's Learning to Execute."""
  xs = jax.random.normal(_KEY, (64, 25, 31))
  rows = [["Cell", "Parameters", "ms", "GFLOP/s in dense layers"]]
  for name, (cell, uses_per_step) in {
    "RMC, 4 slots of 256": (rmc.RMCCell(4, 4, 64, gate_style="memory"), 4),
    "LSTM, 2 x 1024": (rmc.LSTMCell(1024, 2), 1),
    "EntNet, 4 x 256": (rmc.EntNetCell(), 1),
    "DNC, 80 rows of 64": (rmc.DNCCell(), 1),
  }.items():
    size, seconds = _time_cell(cell, xs)
    rate = 6 * size * uses_per_step * xs[..., 0].size / seconds / 1e9
    rows.append([name, f"{size:,}", f"{seconds * 1e3:.0f}", f"{rate:.0f}"])
  print(format_markdown_table(rows))


def _measure_steps_per_second(
  env: Environment, env_count: int = 256, steps: int = 200
) -> float:
  def step(states: Any, key: jax.Array) -> tuple[Any, jax.Array]:
    actions = jax.random.randint(key, (env_count,), 0, env.num_actions)
    states, _, _ = step_batch(env, jax.random.split(key, env_count), states, actions)
    return states, jax.vmap(env.observe)(states).sum()

  def run_rollout(key: jax.Array) -> Any:
    states = jax.vmap(env.reset)(jax.random.split(key, env_count))
    return jax.lax.scan(step, states, jax.random.split(key, steps))

  return env_count * steps / _time_compiled(run_rollout, _KEY)


def benchmark_environments() -> None:
  """A random policy, with observations and resets."""
  rows = [["Environment", "Steps per second"]]
  envs: dict[str, Environment] = {
    "Mini Pacman, viewport": MiniPacman(),
    "Mini Pacman, full view": MiniPacman("full"),
    "BoxWorld": BoxWorld(),
    "BoxWorld, a new level every 10 steps": BoxWorld(max_steps=10),
  }
  for name, env in envs.items():
    rows.append([name, f"{round(_measure_steps_per_second(env), -4):,.0f}"])
  print(format_markdown_table(rows))


def benchmark_programs() -> None:
  """Making a batch of Learning to Execute, beside the `laptop` update that uses it."""
  config = learning_to_execute.get_config("laptop", "program")
  task, keys = LearningToExecute(config), jax.random.split(_KEY, config.batch_size)
  params, stream = jax.jit(task.init, static_argnums=1)(_KEY, len(keys))
  data = _time_compiled(task.next_batch, params, stream, keys, None)
  config.steps_per_dispatch = 1
  update = measure_min_seconds(make_update_case(task, config), 8)
  print(
    f"A batch of programs takes {data * 1e3:.2f} of an update's {update * 1e3:.0f} ms."
  )


def benchmark_corpus() -> None:
  """100 million tokens of 500,000 Zipf-distributed words, in lines of 40."""
  from rmc_jax.data.builders import PlainText

  rng, words = np.random.default_rng(0), [f"w{n:x}" for n in range(500_000)]
  ranks = (len(words) ** rng.random((50_000, 39))).astype(int)
  text = "".join(" ".join(map(words.__getitem__, row)) + "\n" for row in ranks.tolist())
  rows = [["`data.tokens`", "Seconds", "Peak MiB of the process"]]
  with tempfile.TemporaryDirectory() as directory:
    with open(file := Path(directory, "text.txt"), "w") as text_file:
      text_file.writelines(text for _ in range(50))
    for tokens in ("spaces", "words"):
      arguments = PlainText(file), Tokenizer(tokens)
      cache = os.path.join(directory, "cache")
      seconds = time_call(lambda: prepare(*arguments, cache_dir=cache))  # noqa: B023
      rows.append([tokens, f"{seconds:.0f}", f"{get_peak_mib():.0f}"])
  print(format_markdown_table(rows))


def main() -> None:
  parts = {
    "corpus": benchmark_corpus,
    "cells": benchmark_cells,
    "environments": benchmark_environments,
    "programs": benchmark_programs,
  }
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument(
    "parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)"
  )
  for name in parser.parse_args().parts or parts:
    parts[name]()
    print()


if __name__ == "__main__":
  main()

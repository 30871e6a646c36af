"""The CPU time of the GRU, minGRU and Transformer against plain implementations.

The GRU's reference is Flax's. The others are written here, take the cell's parameters,
and must give its outputs.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import rmc_jax as rmc
from rmc_jax.cells import Cell
from rmc_jax.formatting import format_markdown_table

_NUM_HEADS, _NUM_LAYERS, _MIN_CACHE_SIZE = 4, 2, 64
_ROUNDS, _MIN_ROUND_SECONDS = 3, 0.1


class Shape(NamedTuple):
  batch_size: int
  step_count: int
  features: int
  step_batch_size: int


SHAPES = {"small": Shape(32, 24, 32, 1), "large": Shape(16, 256, 128, 16)}


class Model(NamedTuple):
  """An implementation, with `unroll(params, xs)` and `step(params, state, x)`."""

  params: Any
  unroll: Callable[..., jax.Array]
  step: Callable[..., tuple[Any, jax.Array]]
  make_state: Callable[[int], Any]


def _wrap_cell(cell: Any, x: jax.Array, unroll: Callable[..., jax.Array]) -> Model:
  def make_state(batch_size: int) -> jax.Array:
    return cell.initialize_carry(jax.random.key(0), (batch_size, x.shape[-1]))

  params = jax.jit(cell.init)(jax.random.key(0), make_state(len(x)), x)
  return Model(params, unroll, cell.apply, make_state)


def _make_ours(cell: Cell, x: jax.Array) -> Model:
  def unroll(params: Any, xs: jax.Array) -> Any:
    carry = cell.initialize_carry(None, x.shape)
    return cell.apply(params, carry, xs, method="unroll")[1]

  return _wrap_cell(cell, x, unroll)


def _make_flax_gru(x: jax.Array) -> Model:
  cell = nn.GRUCell(x.shape[-1])

  def unroll(params: Any, xs: jax.Array) -> Any:
    return nn.RNN(cell).apply({"params": {"cell": params["params"]}}, xs)

  return _wrap_cell(cell, x, unroll)


def _apply_blocks(
  mix: Callable[..., Any], variables: Any, states: Any, x: jax.Array
) -> tuple[Any, jax.Array]:
  """Applies pre-norm residual blocks, with `mix(state, x)` between the steps."""
  params, new_states = variables["params"], []

  def dense(name: str, x: jax.Array) -> jax.Array:
    return x @ params[name]["kernel"] + params[name]["bias"]

  def normalize(name: str, x: jax.Array) -> Any:
    return nn.LayerNorm(epsilon=1e-5).apply({"params": params[name]}, x)

  x = dense("input", x)
  for i, state in enumerate(states):
    state, y = mix(state, dense(f"mixer_in_{i}", normalize(f"mixer_norm_{i}", x)))
    new_states.append(state)
    x += dense(f"mixer_out_{i}", y)
    y = jax.nn.gelu(dense(f"mlp_in_{i}", normalize(f"mlp_norm_{i}", x)))
    x += dense(f"mlp_out_{i}", y)
  return new_states, normalize("output_norm", x)


def _mix_min_gru(h: jax.Array | None, x: jax.Array) -> tuple[Any, jax.Array]:
  """Makes one step from `h`, or scans a sequence if it is None."""
  gates, candidates = jnp.split(x, 2, -1)
  a, b = jax.nn.sigmoid(-gates), jax.nn.sigmoid(gates) * candidates
  if h is not None:
    return a * h + b, a * h + b
  return None, jax.lax.associative_scan(
    lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b), axis=1
  )[1]


def _rotate_heads(x: jax.Array, positions: jax.Array) -> jax.Array:
  first, second = jnp.split(x, 2, -1)
  half = first.shape[-1]
  angles = positions[:, None] * 10_000 ** (-jnp.arange(half) / half)
  cos, sin = jnp.cos(angles), jnp.sin(angles)
  return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1)


def _mix_attention(cache: Any, x: jax.Array) -> tuple[Any, jax.Array]:
  """Makes one step with a ring buffer `cache`, or attends causally if it is None."""
  heads = x.reshape(len(x), -1, 3, _NUM_HEADS, x.shape[-1] // 3 // _NUM_HEADS)
  q, k, v = heads.transpose(2, 0, 3, 1, 4)
  positions = jnp.arange(q.shape[2]) + (cache[0] if cache else 0)
  q, k = _rotate_heads(q, positions), _rotate_heads(k, positions)
  if cache:
    index = cache[0] % cache[1].shape[2]
    k = jax.lax.dynamic_update_slice_in_dim(cache[1], k, index, 2)
    v = jax.lax.dynamic_update_slice_in_dim(cache[2], v, index, 2)
    cache = cache[0] + 1, k, v
  logits = jnp.einsum("bhqk,bhsk->bhqs", q * q.shape[-1] ** -0.5, k)
  mask = jnp.arange(k.shape[2]) <= positions[:, None]
  weights = jax.nn.softmax(jnp.where(mask, logits, -jnp.inf))
  outputs = jnp.einsum("bhqs,bhsk->bqhk", weights, v)
  return cache, outputs.reshape(*x.shape[:-1], -1)


def make_models(name: str, shape: Shape, x: jax.Array) -> tuple[Model, Model]:
  """Returns our implementation of the cell `name`, and the reference."""
  width, cache_size = shape.features, max(_MIN_CACHE_SIZE, shape.step_count)
  if name == "gru":
    return _make_ours(rmc.GRUCell(width), x), _make_flax_gru(x)

  def make_state(batch_size: int) -> Any:
    if name == "mingru":
      return jnp.zeros((batch_size, width))
    cache_shape = batch_size, _NUM_HEADS, cache_size, width // _NUM_HEADS
    return jnp.int32(0), jnp.zeros(cache_shape), jnp.zeros(cache_shape)

  cell: Cell = rmc.MinGRUCell(width, _NUM_LAYERS)
  if name == "transformer":
    cell = rmc.TransformerCell(
      width, _NUM_LAYERS, num_heads=_NUM_HEADS, cache_size=cache_size
    )
  ours, mix = _make_ours(cell, x), _mix_min_gru if name == "mingru" else _mix_attention
  return ours, Model(
    ours.params,
    lambda params, xs: _apply_blocks(mix, params, [None] * _NUM_LAYERS, xs)[1],
    functools.partial(_apply_blocks, mix),
    lambda batch_size: [make_state(batch_size) for _ in range(_NUM_LAYERS)],
  )


def make_cases(model: Model, shape: Shape, xs: jax.Array) -> list[Callable[[], Any]]:
  """Returns the gradient of `unroll`, and a step that continues from the last call."""
  gradient = jax.jit(
    jax.grad(lambda *args: jnp.square(model.unroll(*args) - xs).mean())
  )
  step = jax.jit(model.step, donate_argnums=1)
  state, x = model.make_state(shape.step_batch_size), xs[: shape.step_batch_size, 0]

  def apply_step() -> jax.Array:
    nonlocal state
    state, output = step(model.params, state, x)
    return output

  return [functools.partial(gradient, model.params, xs), apply_step]


def _measure_cpu_seconds(function: Callable[[], Any]) -> float:
  """Returns the mean CPU time of a call, summed over threads."""
  start, call_count = time.process_time(), 0
  while (elapsed := time.process_time() - start) < _MIN_ROUND_SECONDS:
    jax.block_until_ready(function())
    call_count += 1
  return elapsed / call_count


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--cells", nargs="+", default=["gru", "mingru", "transformer"])
  parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
  arguments = parser.parse_args()
  rows = [["Cell", "Shape"]]
  rows[0] += ["Gradient, ms", "Reference", "Ratio", "Step, µs", "Reference", "Ratio"]
  for name in arguments.cells:
    for shape_name in arguments.shapes:
      shape = SHAPES[shape_name]
      xs = jax.random.normal(jax.random.key(1), shape[:3])
      cases = (make_cases(m, shape, xs) for m in make_models(name, shape, xs[:, 0]))
      rows.append([f"`{name}`", shape_name])
      for scale, *pair in zip((1e3, 1e6), *cases, strict=True):
        outputs = jax.device_get([function() for function in pair])  # It compiles.
        if name != "gru":
          check_close = functools.partial(np.testing.assert_allclose, atol=1e-4)
          jax.tree.map(check_close, *outputs)
        rounds = [list(map(_measure_cpu_seconds, pair)) for _ in range(_ROUNDS)]
        ours, reference = scale * np.min(rounds, 0)
        rows[-1] += [f"{ours:.1f}", f"{reference:.1f}", f"{ours / reference:.2f}"]
  print(format_markdown_table(rows))


if __name__ == "__main__":
  main()

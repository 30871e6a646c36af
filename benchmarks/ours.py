"""Times this package: the library with no flags set, or with --trainer the trainer."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from ml_collections import ConfigDict

import rmc_jax as rmc
from benchmarks.shapes import MATMUL_SIDE, Shape
from benchmarks.worker import Case, get_peak_mib, make_worker_parser, serve_cases
from rmc_jax.cells import Cell
from rmc_jax.train import Evaluator, Loss, Stream, Task, base_config, runtime
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.update import Updater
from rmc_jax.typing import Metrics, PyTree

RMC_CORES = ("paper", "enhanced")
CORES = (*RMC_CORES, "gru", "min_gru", "transformer")


def make_cell(shape: Shape, core: str = "paper", **options: Any) -> Any:
  """Returns one of `CORES`. A baseline has one layer, as wide as a slot."""
  width = shape.heads * shape.head_size
  if core == "gru":
    return rmc.GRUCell(width, **options)
  if core == "min_gru":
    return rmc.MinGRUCell(width, 1, **options)
  if core == "transformer":
    return rmc.TransformerCell(width, 1, num_heads=shape.heads, **options)
  make_config: Any = rmc.RMCConfig.enhanced if core == "enhanced" else rmc.RMCConfig
  config = make_config(
    mem_slots=shape.slots,
    num_heads=shape.heads,
    head_size=shape.head_size,
    key_size=shape.key_size,
    attention_mlp_layers=shape.mlp_layers,
    gate_style=shape.gate_style,
    **options,
  )
  return rmc.RMCCell.from_config(config)


def make_data(cell: Cell, shape: Shape) -> dict[str, np.ndarray]:
  """Returns random "inputs", and random parameters by path, without using a device."""
  rng = np.random.default_rng(0)

  def init_cell() -> PyTree:
    x = jnp.zeros((1, shape.input_size))
    return cell.init(jax.random.key(0), cell.initialize_carry(None, x.shape), x)

  shapes = traverse_util.flatten_dict(jax.eval_shape(init_cell)["params"], sep="/")
  return {"inputs": rng.standard_normal(shape[-3:], np.float32)} | {
    name: rng.standard_normal(leaf.shape, np.float32) * leaf.shape[0] ** -0.5
    + name.endswith("scale")
    for name, leaf in shapes.items()
  }


def _make_jitted_case(function: Callable[..., Any], *arguments: Any) -> Case:
  jitted, arguments = jax.jit(function), jax.device_put(arguments)
  return lambda: jax.block_until_ready(jitted(*arguments))


def make_grad_fn(
  outputs: Callable[[PyTree, Any], jax.Array],
) -> Callable[[PyTree, Any], PyTree]:
  """The gradient of the benchmark's loss, the mean square of all outputs."""
  return jax.grad(lambda params, xs: jnp.square(outputs(params, xs)).mean())


def _unroll_cell(cell: Any, params: PyTree, xs: jax.Array) -> jax.Array:
  carry = cell.initialize_carry(None, xs[:, 0].shape)
  if isinstance(cell, rmc.RMCCell):
    return rmc.unroll(params, cell.config, carry, xs)[1]
  return cell.apply({"params": params}, carry, xs, method="unroll")[1]


def _make_lstm_case(params: PyTree, xs: jax.Array) -> Case:
  """Returns the gradient of an LSTM of equal size: 4H(D + H + 1) parameters."""
  size, fan_in = sum(a.size for a in jax.tree.leaves(params)), xs.shape[-1] + 1
  lstm = rmc.LSTMCell(round(((fan_in**2 + size) ** 0.5 - fan_in) / 2))
  carry = lstm.initialize_carry(None, xs[:, 0].shape)
  params = jax.jit(lstm.init)(jax.random.key(0), carry, xs[:, 0])["params"]
  gradient = make_grad_fn(functools.partial(_unroll_cell, lstm))
  return _make_jitted_case(gradient, params, xs)


def _make_nnx_case(config: rmc.RMCConfig, xs: jax.Array) -> Case:
  layer = rmc.nnx.RMC(xs.shape[-1], config, rngs=nnx.Rngs(0))
  gradient = nnx.jit(nnx.grad(lambda layer, xs: jnp.square(layer(xs)[1]).mean()))
  return lambda: jax.block_until_ready(gradient(layer, xs))


def make_library_cases(cell: Any, params: PyTree, xs: jax.Array) -> dict[str, Case]:
  unroll = functools.partial(_unroll_cell, cell)

  def run_layer(params: PyTree, xs: jax.Array) -> Any:
    return rmc.RMC(cell.config).apply({"params": params}, xs)[1]

  def run_cell(params: PyTree, xs: jax.Array) -> Any:
    return nn.RNN(cell).apply({"params": {"cell": params}}, xs)

  # These are lazy, to stay out of other cases' peak memory.
  get_lstm_case = functools.cache(lambda: _make_lstm_case(params, xs))
  get_nnx_case = functools.cache(lambda: _make_nnx_case(cell.config, xs))
  step = jax.jit(lambda params, *arguments: cell.apply({"params": params}, *arguments))
  x = xs[:1, 0]
  carry = cell.initialize_carry(None, x.shape)
  return {
    "unroll": _make_jitted_case(make_grad_fn(unroll), params, xs),
    "layer": _make_jitted_case(make_grad_fn(run_layer), params, xs),
    "nnx": lambda: get_nnx_case()(),
    "cell": _make_jitted_case(make_grad_fn(run_cell), params, xs),
    "forward": _make_jitted_case(unroll, params, xs),
    "step": lambda: step(params, carry, x)[1].block_until_ready(),
    "lstm": lambda: get_lstm_case()(),
    "matmul": _make_jitted_case(
      lambda a: a @ a, np.ones((MATMUL_SIDE,) * 2, np.float32)
    ),
  }


class MeanSquare(Task):
  """The benchmark's loss on fixed inputs, which are stored in the task state."""

  name = "mean_square"

  def __init__(self, cell: Cell, shape: Shape) -> None:
    self.cell, self.shape = cell, shape

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    xs = jax.random.normal(key, self.shape[-3:])
    carry = self.cell.initialize_carry(None, xs[:, 0].shape)
    return self.cell.init(key, carry, xs[:, 0])["params"], Stream(per_example=xs)

  def next_batch(self, params: PyTree, stream: Stream, keys: Any, fed: None) -> PyTree:
    return stream.per_example

  def loss(self, params: PyTree, batch: PyTree, keys: Any) -> Loss:
    outputs = _unroll_cell(self.cell, params, batch)
    return Loss(jnp.square(outputs).sum(), float(outputs.size))

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    raise NotImplementedError("only the update is timed")

  def cpu_tile(self) -> int:
    return self.cell.cpu_tile()


def make_update_case(task: Task, config: ConfigDict, count: int = 1) -> Case:
  """Returns one dispatch of `count` updates, on the devices that the CLI uses."""
  runtime.use_cpu_cores(config.batch_size, task.cpu_tile())
  updater = Updater(task, config, ShardingStrategy.on_all_devices(task.cpu_tile()))
  state, fed = updater.init(), updater.get_host_data(0, count)

  def dispatch() -> None:
    nonlocal state
    state, finite = updater.dispatch(state, fed, updater.seed, np.int32(count))
    if not finite:
      raise FloatingPointError("the benchmark's loss is not finite")

  return dispatch


def _measure_peak_mib() -> float:
  """Returns the peak memory of an accelerator, or else of the process."""
  statistics = jax.devices()[0].memory_stats()
  return statistics["peak_bytes_in_use"] / 2**20 if statistics else get_peak_mib()


def main() -> None:
  parser = make_worker_parser(__doc__)
  parser.add_argument("--trainer", action="store_true")
  arguments = parser.parse_args()
  shape = Shape(*(getattr(arguments, name) for name in Shape._fields))
  cell = make_cell(shape, arguments.core, compute_dtype=arguments.compute_dtype)
  if arguments.trainer:
    config = base_config()
    config.batch_size, config.optimizer.learning_rate = shape.batch, 1e-6
    # As in a run, a dispatch makes several updates, unless each is long.
    budget = 1e10 if arguments.device == "cpu" else 1e13
    count = max(1, min(config.steps_per_dispatch, int(budget / shape.flops)))
    case = make_update_case(MeanSquare(cell, shape), config, count)
    serve_cases({"trainer": case}, None, _measure_peak_mib, count)
    return
  data = jax.device_put(dict(np.load(arguments.data)))
  xs = data.pop("inputs")
  cases = make_library_cases(cell, traverse_util.unflatten_dict(data, "/"), xs)
  serve_cases(
    cases, lambda: float(jnp.square(cases["forward"]()).mean()), _measure_peak_mib
  )


if __name__ == "__main__":
  main()

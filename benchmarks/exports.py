"""CPU time of exporting, of an exported step and of `init_from`, by model size."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import onnxruntime

from rmc_jax.config.records import make_record
from rmc_jax.export import FORMATS, export
from rmc_jax.formatting import format_markdown_table
from rmc_jax.tasks.sequences import Sequences, sequences_config
from rmc_jax.tasks.sequences.schema import Column, Schema
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.transfer import transfer_params
from rmc_jax.trained import TrainedModel

# Slots, heads and head size. The first is the default of `experiments.sequences`.
_SIZES = {"Small": (4, 2, 16), "Large": (8, 8, 128)}
_SCHEMA = Schema(
  [Column(f"input_{index}") for index in range(12)],
  Column("target", categories=list(range(9))),
  "sequence",
  window=32,
)


def measure_cpu_seconds(function: Callable[[], object], call_count: int = 1) -> float:
  """Returns the mean CPU time of a call, including all threads."""
  start = time.process_time()
  for _ in range(call_count):
    jax.block_until_ready(function())
  return (time.process_time() - start) / call_count


def _load_converter() -> None:
  from rmc_jax.export import onnx_format

  with onnx_format.suppress_converter_logs():
    onnx_format.convert_jaxpr(jax.make_jaxpr(jax.lax.neg)(1.0))


def _make_model(slot_count: int, head_count: int, head_size: int) -> TrainedModel:
  config = sequences_config()
  config.num_steps = 1
  config.model.rmc.update(
    mem_slots=slot_count, num_heads=head_count, head_size=head_size
  )
  task = Sequences(config, schema=_SCHEMA)
  params = jax.jit(task.init_params)(jax.random.key(0))
  record = make_record(task.name, config.to_dict(), {})
  return TrainedModel(task, params, config, 0, record)


def _make_steps(
  model: TrainedModel, directory: Path
) -> dict[str, Callable[[], object]]:
  """Returns one step at batch size 1 in each runtime, from NumPy arrays."""
  state = np.asarray(model.first_state(1))
  inputs = np.ones((1, len(_SCHEMA.inputs)), np.float32)
  content = (directory / "jax/predict_step.jaxexport").read_bytes()
  program = jax.jit(jax.export.deserialize(bytearray(content)).call)
  options = onnxruntime.SessionOptions()
  options.intra_op_num_threads = 1
  session = onnxruntime.InferenceSession(directory / "onnx/predict_step.onnx", options)
  return {
    "`model.predict_step`": lambda: model.predict_step(state, inputs),
    "`predict_step.jaxexport`": lambda: program(state, inputs),
    "`predict_step.onnx`": lambda: session.run(
      None, {"state": state, "inputs": inputs}
    ),
  }


def _measure_model(model: TrainedModel, directory: Path) -> dict[str, str]:
  count = sum(leaf.size for leaf in jax.tree.leaves(model.params))
  cells = {"Parameters": f"{count:,}"}
  for name in FORMATS:
    write = functools.partial(export, model, directory / name, format=name)
    cells[f"Export, `--format={name}`"] = f"{measure_cpu_seconds(write):.1f} s"
  sharding = ShardingStrategy.on_all_devices(None).replicated()
  seconds = measure_cpu_seconds(
    lambda: transfer_params(str(directory / "jax"), model.task, model.params, sharding)
  )
  cells["`--init_from` an export"] = f"{1000 * seconds:.0f} ms"
  for name, step in _make_steps(model, directory).items():
    step()
    seconds = min(measure_cpu_seconds(step, 20) for _ in range(5))
    cells[name] = f"{1000 * seconds:.2f} ms"
  return cells


def main() -> None:
  jax.config.update("jax_enable_compilation_cache", False)
  seconds = measure_cpu_seconds(_load_converter)
  print(f"Loading the ONNX converter, once for each process: {seconds:.1f} s\n")
  columns = []
  for sizes in _SIZES.values():
    with tempfile.TemporaryDirectory() as directory:
      columns.append(_measure_model(_make_model(*sizes), Path(directory)))
  rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
  print(format_markdown_table([["", *_SIZES], *rows]))


if __name__ == "__main__":
  main()

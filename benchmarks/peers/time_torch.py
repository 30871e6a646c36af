"""Times a core in PyTorch: eager or compiled, in a CUDA graph or on each core."""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.peers.torch_models import MODELS, Model
from benchmarks.worker import (
  Case,
  get_peak_mib,
  make_worker_parser,
  measure_min_seconds,
  serve_cases,
)

_MICROBATCH_ROWS = (128, 512, 2**30)  # The candidates of --per_core.


def _load_model(args: argparse.Namespace) -> tuple[Model, Tensor]:
  """Returns the model and its time-major inputs."""
  params = dict(np.load(args.data))
  inputs = torch.tensor(params.pop("inputs").swapaxes(0, 1).copy(), device=args.device)
  compile = functools.partial(torch.compile, dynamic=False, disable=not args.compile)
  return MODELS[args.core](args, params, compile).to(args.device), inputs


def _make_cases(model: Model, inputs: Tensor) -> dict[str, Callable[[], Any]]:
  args, weights = model.args, list(model.parameters())
  # With a gradient, so that the first step shares the compiled code of the others.
  initial = model.make_state(inputs.shape[1]).to(args.device).requires_grad_()
  autocast = torch.autocast(
    args.device, torch.bfloat16, bool(args.compute_dtype), cache_enabled=False
  )

  @autocast
  def compute_loss() -> Tensor:
    return model(initial, inputs)[1].float().square().mean()

  def backward() -> Tensor:
    loss = compute_loss()
    return (loss, *torch.autograd.grad(loss, weights))

  @functools.cache
  @torch.no_grad
  def get_step_arguments() -> tuple[Tensor, Tensor]:  # A state whose cache is full.
    xs = inputs[:1, :1].repeat(args.cache_size, 1, 1)
    with torch.compiler.set_stance("force_eager"):
      return model(model.make_state(1).to(args.device), xs)[0], xs[0]

  return {
    "backward": backward,
    "forward": torch.no_grad(autocast(lambda: model(initial, inputs))),
    "step": torch.no_grad(autocast(lambda: model.step(*get_step_arguments()))),
  }


def _capture_graph(function: Callable[[], Any]) -> Callable[[], Any]:
  """Returns a function that captures `function` as a CUDA graph, and replays it."""

  @functools.cache
  def capture() -> tuple[Any, Any]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # Compiles and autotunes outside the capture.
      for _ in range(3):
        function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
      result = function()
    return graph, result

  def replay() -> Any:
    graph, result = capture()
    graph.replay()
    return result

  return replay


def _serve_shard(
  args: argparse.Namespace, rank: int, sums: Tensor, connection: Any
) -> None:
  """For each microbatch size received, sums a shard's loss and gradient into `sums`."""
  torch.set_num_threads(1)
  model, inputs = _load_model(args)
  shard = inputs.tensor_split(len(sums), 1)[rank]

  @functools.cache
  def split_shard(row_count: int) -> list[tuple[Tensor, Tensor]]:
    rows_per_example = args.slots if isinstance(model, MODELS["paper"]) else 1
    size = shard.shape[1]
    limit = max(1, row_count // rows_per_example)
    size = max(n for n in range(1, min(size, limit) + 1) if size % n == 0)
    state = model.make_state(size).requires_grad_()
    return [(state, xs.contiguous()) for xs in shard.split(size, 1)]

  while True:
    microbatches, total = split_shard(connection.recv()), torch.zeros(1)
    model.zero_grad()
    for state, xs in microbatches:
      loss = model(state, xs)[1].square().mean() * xs.shape[1] / args.batch
      loss.backward()
      total += loss.detach()
    grads = (weight.grad.flatten() for weight in model.parameters())
    torch.cat([total, *grads], out=sums[rank])
    connection.send(None)


def _make_per_core_case(args: argparse.Namespace) -> Case:
  """Returns the gradient from a process per core, at its fastest microbatch size."""
  size = 1 + sum(weight.numel() for weight in _load_model(args)[0].parameters())
  sums = torch.zeros(min(len(os.sched_getaffinity(0)), args.batch), size)
  context, connections = torch.multiprocessing.get_context("spawn"), []
  for rank in range(len(sums)):
    connection, remote = context.Pipe()
    arguments = args, rank, sums.share_memory_(), remote
    context.Process(target=_serve_shard, args=arguments, daemon=True).start()
    remote.close()  # So that a failed process raises EOFError.
    connections.append(connection)

  def backward(row_count: int) -> Tensor:
    for connection in connections:
      connection.send(row_count)
    for connection in connections:
      connection.recv()
    return sums.sum(0)

  @functools.cache
  def choose_row_count() -> int:
    def measure_seconds(row_count: int) -> float:
      backward(row_count)
      return measure_min_seconds(lambda: backward(row_count))

    return min(_MICROBATCH_ROWS, key=measure_seconds)

  return lambda: backward(choose_row_count())


def main() -> None:
  parser = make_worker_parser(__doc__)
  parser.add_argument("--compile", action="store_true")
  parser.add_argument("--cuda_graph", action="store_true")
  parser.add_argument("--per_core", action="store_true")
  args = parser.parse_args()
  if args.per_core:
    torch.set_num_threads(1)
    backward = _make_per_core_case(args)
    serve_cases({"backward": backward}, lambda: float(backward()[0]))
    return

  is_cuda = args.device == "cuda"
  if is_cuda:
    torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does by default.
  wait = torch.get_device_module(args.device).synchronize

  def make_case(function: Callable[[], Any]) -> Case:
    function = _capture_graph(function) if args.cuda_graph else function
    return lambda: (function(), wait())[0]

  cases = {
    name: make_case(function)
    for name, function in _make_cases(*_load_model(args)).items()
  }
  serve_cases(
    cases,
    lambda: cases["backward"]()[0].item(),
    (lambda: torch.cuda.max_memory_allocated() / 2**20) if is_cuda else get_peak_mib,
  )


if __name__ == "__main__":
  main()

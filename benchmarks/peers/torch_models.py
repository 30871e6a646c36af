"""Each core in plain PyTorch, on this package's parameters.

Inputs are time-major, [T, B, D]. A model returns its last state and all outputs.
"""

import argparse
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# `torch.compile` with its options, or the identity.
Compile = Callable[[Any], Any]


class Model(nn.Module):
  """Holds a layer of PyTorch for each layer in `params`, a flat dictionary."""

  def __init__(
    self, args: argparse.Namespace, params: Mapping[str, np.ndarray], compile: Compile
  ) -> None:
    super().__init__()
    self.args, self.width = args, args.heads * args.head_size
    self.weights = nn.ParameterDict(
      {
        name: torch.tensor(value.T.copy() if name.endswith("kernel") else value)
        for name, value in params.items()
      }
    )
    self.run = compile(self.run)  # type: ignore[method-assign]

  def dense(self, name: str, x: Tensor) -> Tensor:
    weights = self.weights
    return functional.linear(x, weights[f"{name}/kernel"], weights[f"{name}/bias"])

  def normalize(self, name: str, x: Tensor) -> Tensor:
    scale, bias = self.weights[f"{name}/scale"], self.weights[f"{name}/bias"]
    return functional.layer_norm(x, scale.shape, scale, bias)

  def make_state(self, batch_size: int) -> Tensor:
    raise NotImplementedError

  def run(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    """The part of `forward` that is compiled."""
    raise NotImplementedError

  def forward(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    return self.run(state, xs)

  def step(self, state: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return self.run(state, x[None])


class RMC(Model):
  """The paper's core or the enhanced one, with one block. `run` makes one step."""

  def make_state(self, batch_size: int) -> Tensor:
    return torch.eye(self.args.slots, self.width).repeat(batch_size, 1, 1)

  def run(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    args, is_enhanced = self.args, self.args.core == "enhanced"
    x = self.dense("input", xs)[:, None]
    slots = state + self.weights["slots/embedding"] if is_enhanced else state
    rows = torch.cat([slots, x], 1)
    qkv = self.normalize("qkv_norm_0", self.dense("qkv_0", rows))
    qkv = qkv.unflatten(-1, (args.heads, -1)).transpose(1, 2)
    q, k, v = qkv.tensor_split([args.key_size, 2 * args.key_size], -1)
    logits = biased = q * args.key_size**-0.5 @ k.mT
    if is_enhanced:
      index = torch.arange(args.slots + 1, device=x.device)
      biased = logits + math.log(args.slots) * (index == args.slots)
      biased = biased.masked_fill(index[:, None] == index, -math.inf)
    rows = rows + (biased.softmax(-1) @ v).transpose(1, 2).flatten(2)
    rows = self.normalize("attention_norm_0", rows)
    hidden = self.dense("mlp_0", rows)
    for index in range(1, args.mlp_layers):
      hidden = hidden.relu().square() if is_enhanced else hidden.relu()
      hidden = self.dense(f"mlp_{index}", hidden)
    rows = self.normalize("mlp_norm_0", rows + hidden)
    candidate = rows[:, :-1]
    gates = self.dense("gates_from_memory", candidate if is_enhanced else state.tanh())
    i, f = (gates + self.dense("gates_from_input", x)).chunk(2, -1)
    if is_enhanced:
      address = 2 * logits[:, :, :-1, -1].mT.repeat_interleave(args.head_size, -1)
      i, f = i + address - 2, f - address + 2
    else:
      f = f + 1
    state = i.sigmoid() * candidate.tanh() + f.sigmoid() * state
    return state, rows[:, -1] if is_enhanced else state

  def forward(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    outputs = []
    for x in xs:
      state, output = self.run(state, x)
      outputs.append(output)
    return state, torch.stack(outputs)

  def step(self, state: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return self.run(state, x)


class GRU(Model):
  """`torch.nn.GRU`, which is cuDNN's on a GPU. `torch.compile` does not trace it."""

  def __init__(
    self, args: argparse.Namespace, params: Mapping[str, np.ndarray], compile: Compile
  ) -> None:
    super().__init__(args, {}, lambda function: function)
    self.gru = nn.GRU(args.input_size, self.width)
    names = "input_kernel", "kernel", "input_bias", "bias"
    for weight, name in zip(self.gru.parameters(), names, strict=True):
      weight.data.copy_(torch.tensor(params[f"layer_0/{name}"].T))

  def make_state(self, batch_size: int) -> Tensor:
    return torch.zeros(1, batch_size, self.width)

  def run(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    outputs, state = self.gru(xs, state)
    return state, outputs


class Residual(Model):
  """One pre-norm residual block around `mix`."""

  def mix(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    raise NotImplementedError

  def run(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    xs = self.dense("input", xs)
    ys = self.dense("mixer_in_0", self.normalize("mixer_norm_0", xs))
    state, ys = self.mix(state, ys)
    xs = xs + self.dense("mixer_out_0", ys)
    ys = self.dense("mlp_in_0", self.normalize("mlp_norm_0", xs))
    xs = xs + self.dense("mlp_out_0", functional.gelu(ys, approximate="tanh"))
    return state, self.normalize("output_norm", xs)


class MinGRU(Residual):
  """The minGRU, with a parallel scan of log₂ T rounds (Hillis and Steele)."""

  def make_state(self, batch_size: int) -> Tensor:
    return torch.zeros(batch_size, self.width)

  def mix(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    gates, candidates = xs.chunk(2, -1)
    a, b = (-gates).sigmoid(), gates.sigmoid() * candidates
    for exponent in range(math.ceil(math.log2(len(xs)))):
      shift = 2**exponent
      b = torch.cat([b[:shift], b[shift:] + a[shift:] * b[:-shift]])
      a = torch.cat([a[:shift], a[shift:] * a[:-shift]])
    hs = a * state + b
    return hs[-1], hs


class Transformer(Residual):
  """Sliding-window attention by `scaled_dot_product_attention`, with a full cache."""

  def make_state(self, batch_size: int) -> Tensor:
    return torch.zeros(2, batch_size, self.args.heads, 0, self.args.head_size)

  def mix(self, state: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v = xs.unflatten(-1, (3, self.args.heads, -1)).permute(2, 1, 3, 0, 4)
    cache = torch.cat([state.to(k.dtype), torch.stack([k, v])], -2)
    positions = torch.arange(cache.shape[-2], device=xs.device)
    query_positions = positions[-len(xs) :]
    distances = query_positions[:, None] - positions
    attended = functional.scaled_dot_product_attention(
      _rotate(q, query_positions),
      _rotate(cache[0], positions),
      cache[1],
      (distances >= 0) & (distances <= self.args.cache_size),
    )
    cache = cache[..., -self.args.cache_size :, :]
    return cache, attended.permute(2, 0, 1, 3).flatten(2)


def _rotate(x: Tensor, positions: Tensor) -> Tensor:
  """Applies the rotary position embedding to `x` [..., steps, K]."""
  half = x.shape[-1] // 2
  angles = positions[:, None] * 1e4 ** (-torch.arange(half, device=x.device) / half)
  cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
  real, imaginary, rest = x.tensor_split([half, 2 * half], -1)
  return torch.cat(
    [real * cos - imaginary * sin, real * sin + imaginary * cos, rest], -1
  )


MODELS: dict[str, type[Model]] = {
  "paper": RMC,
  "enhanced": RMC,
  "gru": GRU,
  "min_gru": MinGRU,
  "transformer": Transformer,
}

"""The benchmarked shapes and their FLOP counts."""

from typing import NamedTuple


class Shape(NamedTuple):
  slots: int
  heads: int
  head_size: int
  key_size: int
  mlp_layers: int
  gate_style: str
  batch: int
  steps: int
  input_size: int

  @property
  def flops(self) -> int:
    """The FLOPs of the forward pass's matmuls, with the input projection folded."""
    width = self.heads * self.head_size
    qkv = self.heads * (2 * self.key_size + self.head_size)
    gates = 2 * (width if self.gate_style == "unit" else 1)
    attention = (self.slots + 1) * self.heads * (self.key_size + self.head_size)
    slot = width * (qkv + self.mlp_layers * width + gates) + attention
    step = self.slots * slot + self.input_size * (qkv + gates)
    return 2 * self.batch * self.steps * step


MATMUL_SIDE = 1536  # Of the square matmul that measures peak throughput.
MAIN = {
  "small": Shape(4, 4, 16, 16, 2, "unit", 128, 16, 40),
  "nth": Shape(8, 8, 32, 32, 2, "unit", 200, 8, 40),
  "lte": Shape(4, 4, 64, 64, 2, "memory", 128, 25, 31),
  "lm": Shape(1, 4, 192, 64, 3, "unit", 64, 35, 192),
}
SHAPES = MAIN | {
  "paper-nth": Shape(8, 8, 32, 32, 2, "unit", 1600, 8, 40),
  "paper-lm": Shape(1, 4, 625, 625, 5, "unit", 64, 100, 512),
  "agent": Shape(4, 4, 32, 32, 2, "unit", 1024, 64, 128),
  "stream": Shape(4, 4, 32, 32, 2, "unit", 16, 1024, 64),
  "long": Shape(2, 2, 24, 12, 1, "memory", 12, 300, 10),
  "slots": Shape(20, 3, 32, 32, 3, "unit", 54, 12, 100),
}

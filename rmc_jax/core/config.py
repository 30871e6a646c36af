"""The hyperparameters of one core."""

import dataclasses
from typing import Any, Literal, Self

import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.errors import UsageError
from rmc_jax.validation import check_choice, check_number, check_size

COMPUTE_DTYPES = (None, "bfloat16", jnp.bfloat16)

# The options in which the enhanced core's equations differ from the paper's.
ENHANCED_OPTIONS = {
  "slot_embedding": True,
  "addressed_gates": True,
  "output_source": "input",
  "gate_source": "candidate",
  "mlp_activation": "squared_relu",
  "balanced_attention": True,
}
_GATE_OPTIONS = ("output_gate", "addressed_gates", "gate_source")
_SIZES = (
  "mem_slots",
  "num_heads",
  "head_size",
  "num_blocks",
  "attention_mlp_layers",
  "num_read_hops",
)
_CHOICES = {
  "gate_style": ("unit", "memory", None),
  "output_gate": (False, True),
  "slot_attention": (False, True),
  "pool_gate_inputs": (False, True),
  "compute_dtype": COMPUTE_DTYPES,
  "learn_initial_memory": (False, True),
  "remat": ("auto", False, True),
  "slot_embedding": (False, True),
  "addressed_gates": (False, True),
  "output_source": ("memory", "input"),
  "gate_source": ("memory", "candidate"),
  "mlp_activation": ("relu", "squared_relu"),
  "balanced_attention": (False, True),
}


@dataclasses.dataclass(frozen=True)
class RMCConfig:
  """The hyperparameters of a Relational Memory Core.

  The defaults give the paper's core, as Sonnet implements it. `RMCConfig.enhanced()`
  gives one whose slots stay distinct and are read and written by content.

  Attributes:
    mem_slots: the number of memory slots.
    num_heads: the number of attention heads.
    head_size: the value size of a head. A slot is `num_heads * head_size` wide.
    key_size: the size of a head's queries and keys; None means `head_size`.
    num_blocks: attention blocks per step. They share one MLP.
    attention_mlp_layers: the depth of the MLP that follows attention.
    gate_style: "unit" gates each feature and "memory" each slot. None has no gates.
    forget_bias: a constant added to the forget gate's logits.
    input_bias: a constant added to the input gate's logits.
    output_gate: output `sigmoid(o) * tanh(y)` in place of the output `y`.
    slot_attention: if false, no information passes from one slot to another.
    pool_gate_inputs: gates read the mean input row, so that the parameters do not
      depend on the number of rows.
    dropout_rate: dropout on the residual branches of attention and the MLP. It acts
      only in calls that are given a PRNG key.
    compute_dtype: "bfloat16" multiplies matrices in that dtype. Sums, norms and the
      memory keep their precision.
    learn_initial_memory: make the initial memory a parameter.
    remat: whether the gradient of `unroll` rematerializes each step, and so stores
      about one memory per step. "auto" decides from the sizes.
    slot_embedding: add a learned vector to each slot before attention and the gates
      read it, so that slots with equal content still differ.
    addressed_gates: a slot's attention logit on the input opens its input gate and
      closes its forget gate, for each head.
    output_source: "memory" outputs all slots, flattened. "input" outputs the input
      row after it has attended to the memory, or the mean of several rows.
    gate_source: the gates read tanh of the old "memory", or the "candidate" memory.
    mlp_activation: "relu" or "squared_relu".
    balanced_attention: add log(mem_slots) to each slot's attention logits on the input
      rows, so that an input row starts with the weight of all slots together.
    num_read_hops: with `output_source="input"`, how many times in sequence the input
      rows attend to the memory.

  Example:
    >>> import rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=4, num_heads=2, head_size=16)
    >>> config.width, config.output_size
    (32, 128)
  """

  mem_slots: int = 8
  num_heads: int = 4
  head_size: int = 32
  key_size: int | None = None
  num_blocks: int = 1
  attention_mlp_layers: int = 2
  gate_style: Literal["unit", "memory"] | None = "unit"
  forget_bias: float = 1.0
  input_bias: float = 0.0
  output_gate: bool = False
  slot_attention: bool = True
  pool_gate_inputs: bool = False
  dropout_rate: float = 0.0
  compute_dtype: DTypeLike | None = None
  learn_initial_memory: bool = False
  remat: bool | Literal["auto"] = "auto"
  slot_embedding: bool = False
  addressed_gates: bool = False
  output_source: Literal["memory", "input"] = "memory"
  gate_source: Literal["memory", "candidate"] = "memory"
  mlp_activation: Literal["relu", "squared_relu"] = "relu"
  balanced_attention: bool = False
  num_read_hops: int = 1

  def __post_init__(self) -> None:
    for name in _SIZES:
      check_size(name, getattr(self, name))
    for name, choices in _CHOICES.items():
      check_choice(name, getattr(self, name), choices)
    if self.key_size is not None:
      check_size("key_size", self.key_size)
    check_number("forget_bias", self.forget_bias)
    check_number("input_bias", self.input_bias)
    check_number("dropout_rate", self.dropout_rate, 0, 1)
    for name in _GATE_OPTIONS:
      value = getattr(self, name)
      if self.gate_style is None and value != getattr(RMCConfig, name):
        raise UsageError(f"{name}={value!r} needs gates, but gate_style is None")
    if self.num_read_hops > 1 and self.output_source != "input":
      raise UsageError(
        f"num_read_hops={self.num_read_hops} needs output_source='input', got "
        f"{self.output_source!r}"
      )

  @classmethod
  def enhanced(cls, **overrides: Any) -> Self:
    """Returns the enhanced core: `ENHANCED_OPTIONS`, with gates nearly closed.

    Args:
      **overrides: any fields. With `gate_style=None`, the options that act on gates
        are off.

    Example:
      >>> import rmc_jax as rmc
      >>> rmc.RMCConfig.enhanced(mem_slots=8, num_heads=2, head_size=24).output_size
      48
    """
    has_gates = overrides.get("gate_style", cls.gate_style) is not None
    options = {
      name: value
      for name, value in ENHANCED_OPTIONS.items()
      if has_gates or name not in _GATE_OPTIONS
    }
    return cls(**{"forget_bias": 2.0, "input_bias": -2.0, **options, **overrides})

  @property
  def width(self) -> int:
    """The width of one slot."""
    return self.num_heads * self.head_size

  @property
  def output_size(self) -> int:
    """The size of one step's output: the flattened memory, or one row."""
    return self.width * (self.mem_slots if self.output_source == "memory" else 1)

  @property
  def key_width(self) -> int:
    """The size of one head's query or key."""
    return self.key_size or self.head_size

  @property
  def qkv_width(self) -> int:
    """The size of a row's queries, keys and values over all heads."""
    return self.num_heads * (2 * self.key_width + self.head_size)

  @property
  def num_gates(self) -> int:
    """0, or 2 for the input and forget gates, or 3 with the output gate."""
    return 0 if self.gate_style is None else 2 + self.output_gate

  @property
  def gate_width(self) -> int:
    """The number of logits that a dense layer computes for one gate of one slot."""
    return self.width if self.gate_style == "unit" else 1

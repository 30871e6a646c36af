"""The RMC as a Flax cell and as a Flax layer."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from rmc_jax import core
from rmc_jax.cells.base import Cell, get_or_init_params
from rmc_jax.cells.carry import get_batch_shape
from rmc_jax.core import RMCConfig
from rmc_jax.core.config import ENHANCED_OPTIONS
from rmc_jax.core.params import KernelInit, init_kernel
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_choice


def _get_params(module: RMC | RMCCell, input_shape: tuple[int, ...]) -> core.Params:
  return get_or_init_params(
    module,
    lambda key: core.init_params(
      key,
      module.config,
      input_shape,
      module.param_dtype,
      kernel_init=module.kernel_init,
    ),
  )


def _get_dropout_key(
  module: RMC | RMCCell, key: jax.Array | None, deterministic: bool | None
) -> jax.Array | None:
  """Returns `key`, or one from the "dropout" RNG stream if dropout is enabled."""
  if deterministic is None:
    deterministic = module.deterministic
  if key is None and module.config.dropout_rate and not deterministic:
    return module.make_rng("dropout")
  return key


class RMCCell(Cell):
  """The Relational Memory Core as a cell for `flax.linen.RNN`.

  Its attributes are those of `Cell` and `RMCConfig`, and `deterministic`, which
  disables dropout. Its "params" are the tree of `init_params`.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.RMCCell(mem_slots=3, num_heads=2, head_size=4))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 24)
  """

  mem_slots: int = RMCConfig.mem_slots
  num_heads: int = RMCConfig.num_heads
  head_size: int = RMCConfig.head_size
  key_size: int | None = RMCConfig.key_size
  num_blocks: int = RMCConfig.num_blocks
  attention_mlp_layers: int = RMCConfig.attention_mlp_layers
  gate_style: Literal["unit", "memory"] | None = RMCConfig.gate_style
  forget_bias: float = RMCConfig.forget_bias
  input_bias: float = RMCConfig.input_bias
  output_gate: bool = RMCConfig.output_gate
  slot_attention: bool = RMCConfig.slot_attention
  pool_gate_inputs: bool = RMCConfig.pool_gate_inputs
  dropout_rate: float = RMCConfig.dropout_rate
  compute_dtype: DTypeLike | None = RMCConfig.compute_dtype
  remat: bool | Literal["auto"] = RMCConfig.remat
  deterministic: bool = False
  slot_embedding: bool = RMCConfig.slot_embedding
  addressed_gates: bool = RMCConfig.addressed_gates
  output_source: Literal["memory", "input"] = RMCConfig.output_source
  gate_source: Literal["memory", "candidate"] = RMCConfig.gate_source
  mlp_activation: Literal["relu", "squared_relu"] = RMCConfig.mlp_activation
  balanced_attention: bool = RMCConfig.balanced_attention
  num_read_hops: int = RMCConfig.num_read_hops

  non_config_fields = ("deterministic",)

  @classmethod
  def from_config(cls, config: RMCConfig, **attributes: Any) -> Self:
    """Returns the cell of `config`, with other `attributes` such as `flat_carry`.

    Example:
      >>> import rmc_jax as rmc
      >>> config = rmc.RMCConfig.enhanced(mem_slots=4)
      >>> rmc.RMCCell.from_config(config, flat_carry=True).config == config
      True
    """
    fields = dataclasses.asdict(config)
    if fields.pop("learn_initial_memory"):
      raise UsageError(
        "RMCCell needs learn_initial_memory=False, since Flax initializes a carry "
        "without parameters; use the RMC layer"
      )
    return cls(**fields, **attributes)

  @classmethod
  def get_config_defaults(cls) -> dict[str, Any]:
    """Returns the defaults of `model.rmc`.

    Flags cannot express None or a union of types, so "none", "true", "false" and a
    `key_size` of 0 stand for them. `enhanced` sets each option that is "auto".
    """
    return {
      **super().get_config_defaults(),
      **dict.fromkeys(ENHANCED_OPTIONS, "auto"),
      "key_size": 0,
      "enhanced": False,
    }

  @classmethod
  def resize_config_values(cls, values: Mapping[str, Any], size: int) -> dict[str, int]:
    """Returns no values, since other cells are sized to match this one."""
    return {}

  @classmethod
  def from_config_values(cls, values: Mapping[str, Any], **attributes: Any) -> Self:
    """Returns the cell of `model.rmc`. Its dropout acts only when given a key."""
    constants = {"none": None, "true": True, "false": False}
    fields: dict[str, Any] = {
      name: constants.get(value.lower(), value) if isinstance(value, str) else value
      for name, value in values.items()
      if name not in ENHANCED_OPTIONS or value != "auto"
    }
    make_config = RMCConfig.enhanced if fields.pop("enhanced") else RMCConfig
    if fields.get("output_source", make_config().output_source) != "input":
      fields["num_read_hops"] = 1  # So that `enhanced` alone switches any preset.
    fields["key_size"] = fields["key_size"] or None
    return cls.from_config(make_config(**fields), deterministic=True).clone(
      **attributes
    )

  def __post_init__(self) -> None:
    _ = self.config  # Validates the fields before the first call.
    super().__post_init__()

  @property
  def config(self) -> RMCConfig:
    """The cell's hyperparameters, for the pure functions."""
    names = {field.name for field in dataclasses.fields(RMCConfig)}
    return RMCConfig(**{n: getattr(self, n) for n in names - {"learn_initial_memory"}})

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return core.initial_memory(self.config, dtype=dtype)

  @nn.nowrap
  def cpu_tile(self) -> int:
    return max(1, super().cpu_tile() // self.mem_slots)

  def trace(self, carry: jax.Array, inputs: ArrayLike, **kwargs: Any) -> core.Trace:
    """Like `unroll`, but returns the attention, gates and memory of every step."""
    kwargs["return_trace"] = True
    return self._run_from_carry(carry, jnp.asarray(inputs), True, None, kwargs)[1]

  def run(
    self,
    state: jax.Array,
    xs: jax.Array,
    is_sequence: bool,
    key: jax.Array | None = None,
    deterministic: bool | None = None,
    return_trace: bool = False,
    **kwargs: Any,
  ) -> tuple[jax.Array, Any]:
    config, input_shape = self.config, xs.shape[-self.input_rank :]
    params = _get_params(self, input_shape)
    key = _get_dropout_key(self, key, deterministic)
    if return_trace:
      return state, core.trace(params, config, state, xs, key=key, **kwargs)
    function = core.unroll if is_sequence else core.step
    return function(params, config, state, xs, key=key, **kwargs)


class RMC(nn.Module):
  """The Relational Memory Core over sequences: `unroll` as a Flax layer.

  Attributes:
    config: the core's hyperparameters.
    input_rank: 2 for several input rows per step. It is inferred from `memory` if
      that is given.
    deterministic: disables dropout.
    time_major: the default of that argument of `unroll`.
    reverse: the default of that argument of `unroll`.
    kernel_init: the initializer of every kernel. `nn.with_partitioning` may wrap it.
    param_dtype: the dtype of the parameters.

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = rmc.RMC(rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4))
    >>> variables = layer.init(jax.random.key(0), xs := jnp.ones((2, 7, 5)))
    >>> memory, outputs = layer.apply(variables, xs)
    >>> memory.shape, outputs.shape
    ((2, 3, 8), (2, 7, 24))
  """

  config: RMCConfig
  input_rank: int = 1
  deterministic: bool = False
  time_major: bool = False
  reverse: bool = False
  kernel_init: KernelInit = init_kernel
  param_dtype: DTypeLike = jnp.float32

  @nn.compact
  def __call__(
    self,
    xs: ArrayLike,
    memory: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    *,
    input_mask: ArrayLike | None = None,
    key: jax.Array | None = None,
    deterministic: bool | None = None,
    time_major: bool | None = None,
    reverse: bool | None = None,
  ) -> tuple[jax.Array, jax.Array]:
    """Returns the final memory and the outputs. The arguments are `unroll`'s."""
    check_choice("input_rank", self.input_rank, (1, 2))
    config, xs = self.config, jnp.asarray(xs)
    time_major = self.time_major if time_major is None else time_major
    if memory is None:
      batch_shape = get_batch_shape(xs, self.input_rank, True, time_major)
      input_shape = xs.shape[-self.input_rank :]
    else:
      _, input_shape = core.split_shapes(
        config, jnp.asarray(memory), xs, True, time_major
      )
    params = _get_params(self, input_shape)
    if memory is None:
      memory = core.initial_memory(config, batch_shape, params=params)
    return core.unroll(
      params,
      config,
      memory,
      xs,
      key=_get_dropout_key(self, key, deterministic),
      input_mask=input_mask,
      lengths=lengths,
      resets=resets,
      time_major=time_major,
      reverse=self.reverse if reverse is None else reverse,
    )

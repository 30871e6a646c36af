"""The RMC as an NNX cell and as an NNX layer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

from rmc_jax import core
from rmc_jax.cells.carry import get_batch_shape, make_carry, unpack_carry
from rmc_jax.core import RMCConfig
from rmc_jax.core.params import KernelInit, init_kernel


class _Core(nnx.Module):
  """The parameters and the dropout state, which the cell and the layer share."""

  def __init__(
    self,
    in_features: int | Sequence[int],
    config: RMCConfig,
    deterministic: bool,
    kernel_init: KernelInit,
    param_dtype: DTypeLike,
    rngs: nnx.Rngs,
  ) -> None:
    if not isinstance(config, RMCConfig):
      raise ValueError(f"config must be an RMCConfig, got {config!r}")
    shape = tuple(in_features) if isinstance(in_features, Sequence) else (in_features,)
    self.in_features, self.input_rank = in_features, len(shape)
    self.config, self.deterministic = config, deterministic
    self.params = nnx.data(
      _init_variables(rngs.params(), config, shape, kernel_init, param_dtype)
    )
    self.rngs = nnx.data(rngs.dropout.fork() if config.dropout_rate else None)

  def get_params(self) -> core.Params:
    """Returns the parameters as arrays, for the pure functions or a Linen module."""
    return {
      layer: {name: variable[...] for name, variable in variables.items()}
      for layer, variables in self.params.items()
    }

  def set_view(self, deterministic: bool | None = None) -> None:
    """Applies the arguments of `nnx.view`.

    Args:
      deterministic: whether dropout is disabled.
    """
    if deterministic is not None:
      self.deterministic = deterministic

  def _get_dropout_key(
    self, key: jax.Array | None, deterministic: bool | None
  ) -> jax.Array | None:
    """Returns `key`, or one from the "dropout" RNG stream if dropout is enabled."""
    deterministic = self.deterministic if deterministic is None else deterministic
    if key is None and self.rngs is not None and not deterministic:
      return self.rngs()
    return key


def _init_variables(
  key: jax.Array,
  config: RMCConfig,
  input_shape: Sequence[int],
  kernel_init: KernelInit,
  param_dtype: DTypeLike,
) -> dict[str, dict[str, nnx.Param]]:
  """Wraps `init_params` in variables, with any metadata that `kernel_init` attaches."""
  box = None

  def init_array(*args: Any) -> jax.Array:
    nonlocal box
    kernel = kernel_init(*args)
    box = kernel if isinstance(kernel, nnx.VariableMetadata) else None
    return kernel if box is None else box.raw_value

  def make_variable(name: str, value: jax.Array) -> nnx.Param:
    if name == "kernel" and box is not None:
      return nnx.Param(dataclasses.replace(box, raw_value=value))
    return nnx.Param(value)

  params = core.init_params(
    key, config, input_shape, param_dtype, kernel_init=init_array
  )
  return {
    layer: {name: make_variable(name, value) for name, value in arrays.items()}
    for layer, arrays in params.items()
  }


class RMCCell(_Core, nnx.RNNCellBase):
  """The Relational Memory Core as a cell for `nnx.RNN`: `rmc_jax.step` with state.

  Args:
    in_features: D, or (R, D) for several input rows per step.
    config: the core's hyperparameters; by default the paper's.
    flat_carry: make the carry [*batch, N * F], as RL libraries expect.
    deterministic: disables dropout. `eval()` and `train()` set it.
    kernel_init: the initializer of every kernel. `nnx.with_partitioning` may wrap it.
    param_dtype: the dtype of the parameters.
    rngs: supplies the "params" stream, and "dropout" if `dropout_rate` is not 0.
    **fields: fields of `RMCConfig`, which override those of `config`.

  Example:
    >>> import jax.numpy as jnp, rmc_jax as rmc
    >>> from flax import nnx
    >>> cell = rmc.nnx.RMCCell(5, mem_slots=3, head_size=2, rngs=nnx.Rngs(0))
    >>> nnx.RNN(cell)(jnp.ones((2, 7, 5))).shape
    (2, 7, 24)
  """

  def __init__(
    self,
    in_features: int | Sequence[int],
    config: RMCConfig | None = None,
    *,
    flat_carry: bool = False,
    deterministic: bool = False,
    kernel_init: KernelInit = init_kernel,
    param_dtype: DTypeLike = jnp.float32,
    rngs: nnx.Rngs,
    **fields: Any,
  ) -> None:
    config = RMCConfig() if config is None else config
    if isinstance(config, RMCConfig):  # The base class rejects anything else.
      config = dataclasses.replace(config, **fields)
    super().__init__(in_features, config, deterministic, kernel_init, param_dtype, rngs)
    self.flat_carry = flat_carry

  @property
  def num_feature_axes(self) -> int:
    return self.input_rank

  def initialize_carry(
    self, input_shape: Sequence[int], rngs: Any = None, carry_init: Any = None
  ) -> jax.Array:
    """Returns the initial carry for one step's `input_shape`, [*batch, *features]."""
    del rngs
    if carry_init is not None:
      raise ValueError("carry_init is not supported; set learn_initial_memory=True")
    batch_shape = input_shape[: -self.input_rank]
    return make_carry(self._get_initial_memory(), batch_shape, self.flat_carry)

  def __call__(
    self,
    carry: jax.Array,
    inputs: ArrayLike,
    reset: ArrayLike | None = None,
    **kwargs: Any,
  ) -> tuple[jax.Array, jax.Array]:
    """Runs one step, and returns the new carry and the output.

    Args:
      carry: from `initialize_carry` or an earlier call.
      inputs: [*batch, *features].
      reset: [*batch], true where the carry is reinitialized before the step.
      **kwargs: `deterministic`, and those of `rmc_jax.step`.
    """
    return self._run_steps(carry, jnp.asarray(inputs), False, reset, **kwargs)

  def unroll(
    self, carry: jax.Array, inputs: ArrayLike, **kwargs: Any
  ) -> tuple[jax.Array, jax.Array]:
    """Runs a sequence [*batch, T, *features], with the keywords of `rmc_jax.unroll`."""
    return self._run_steps(carry, jnp.asarray(inputs), True, None, **kwargs)

  def _get_initial_memory(self) -> jax.Array:
    return core.initial_memory(self.config, dtype=float, params=self.get_params())

  def _run_steps(
    self,
    carry: jax.Array,
    xs: jax.Array,
    is_sequence: bool,
    reset: ArrayLike | None,
    *,
    key: jax.Array | None = None,
    deterministic: bool | None = None,
    **kwargs: Any,
  ) -> tuple[jax.Array, jax.Array]:
    time_major = kwargs.get("time_major", False)
    batch_shape = get_batch_shape(xs, self.input_rank, is_sequence, time_major)
    initial_memory = self._get_initial_memory()
    memory = unpack_carry(carry, initial_memory, batch_shape, self.flat_carry, reset)
    function = core.unroll if is_sequence else core.step
    kwargs["key"] = self._get_dropout_key(key, deterministic)
    memory, outputs = function(self.get_params(), self.config, memory, xs, **kwargs)
    return memory.reshape(carry.shape), outputs


class RMC(_Core):
  """The Relational Memory Core over sequences: `rmc_jax.unroll` as an NNX layer.

  Args:
    in_features: D, or (R, D) for several input rows per step.
    config: the core's hyperparameters.
    time_major: the default of that argument of `unroll`.
    reverse: the default of that argument of `unroll`.
    deterministic: disables dropout. `eval()` and `train()` set it.
    kernel_init: the initializer of every kernel. `nnx.with_partitioning` may wrap it.
    param_dtype: the dtype of the parameters.
    rngs: supplies the "params" stream, and "dropout" if `dropout_rate` is not 0.

  Example:
    >>> import jax.numpy as jnp, rmc_jax as rmc
    >>> from flax import nnx
    >>> config = rmc.RMCConfig.enhanced(mem_slots=3, num_heads=2, head_size=4)
    >>> memory, outputs = rmc.nnx.RMC(5, config, rngs=nnx.Rngs(0))(jnp.ones((2, 7, 5)))
    >>> memory.shape, outputs.shape
    ((2, 3, 8), (2, 7, 8))
  """

  def __init__(
    self,
    in_features: int | Sequence[int],
    config: RMCConfig,
    *,
    time_major: bool = False,
    reverse: bool = False,
    deterministic: bool = False,
    kernel_init: KernelInit = init_kernel,
    param_dtype: DTypeLike = jnp.float32,
    rngs: nnx.Rngs,
  ) -> None:
    super().__init__(in_features, config, deterministic, kernel_init, param_dtype, rngs)
    self.time_major, self.reverse = time_major, reverse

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
    params, xs = self.get_params(), jnp.asarray(xs)
    time_major = self.time_major if time_major is None else time_major
    if memory is None:
      batch_shape = get_batch_shape(xs, self.input_rank, True, time_major)
      memory = core.initial_memory(self.config, batch_shape, params=params)
    return core.unroll(
      params,
      self.config,
      memory,
      xs,
      key=self._get_dropout_key(key, deterministic),
      input_mask=input_mask,
      lengths=lengths,
      resets=resets,
      time_major=time_major,
      reverse=self.reverse if reverse is None else reverse,
    )

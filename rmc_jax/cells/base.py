"""The interface of every cell."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from rmc_jax.cells.carry import get_batch_shape, make_carry, unpack_carry
from rmc_jax.core import Params
from rmc_jax.core.params import KernelInit, check_param_dtype, init_kernel
from rmc_jax.validation import check_choice


def get_or_init_params(
  module: nn.Module, init: Callable[[jax.Array], Params]
) -> Params:
  """Returns the module's "params" as one unboxed pytree, from `init` if absent."""
  if not module.variables.get("params"):
    if not module.is_mutable_collection("params"):
      raise ValueError(
        f"{type(module).__name__} found no parameters at {('params', *module.path)}; "
        "pass the variables that init returned"
      )
    for name, value in init(module.make_rng("params")).items():
      module.put_variable("params", name, value)
  return nn.meta.unbox(module.variables["params"])


class Cell(nn.RNNCellBase, kw_only=True):  # type: ignore[call-arg]
  """A Flax recurrent cell that can also run a sequence, with `unroll`.

  A subclass implements `initial_state` and `run`.

  Attributes:
    flat_carry: make the carry [*batch, size], as RL libraries expect.
    input_rank: 1 for inputs [*batch, D], and 2 for [*batch, R, D].
    kernel_init: the initializer of every kernel. `nn.with_partitioning` may wrap it.
    param_dtype: the dtype of the parameters.
  """

  flat_carry: bool = False
  input_rank: int = 1
  kernel_init: KernelInit = init_kernel
  param_dtype: DTypeLike = jnp.float32

  # Fields that an experiment's config has no key for.
  non_config_fields: ClassVar[tuple[str, ...]] = ()

  @classmethod
  def get_config_defaults(cls) -> dict[str, Any]:
    """Returns the defaults of `model.NAME`: those of the cell's own fields."""
    shared = {field.name for field in dataclasses.fields(Cell)} | {"compute_dtype"}
    return {
      field.name: field.default
      for field in dataclasses.fields(cls)
      if field.name not in {*shared, *cls.non_config_fields}
    }

  @classmethod
  def from_config_values(cls, values: Mapping[str, Any], **attributes: Any) -> Self:
    """Returns the cell that the `values` of `model.NAME` describe."""
    return cls(**values, **attributes)

  @classmethod
  def resize_config_values(cls, values: Mapping[str, Any], size: int) -> dict[str, int]:
    """Returns the `values` of `model.NAME` to change for a `size` of at least 1.

    Every size must be valid, and have more parameters than the one before.
    """
    return {"features": size}

  def __post_init__(self) -> None:
    check_choice("input_rank", self.input_rank, (1, 2))
    check_param_dtype(self.param_dtype)
    super().__post_init__()

  @property
  def num_feature_axes(self) -> int:
    return self.input_rank

  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    """Returns one example's initial state."""
    raise NotImplementedError

  @nn.nowrap
  def cpu_tile(self) -> int:
    """Returns the approximate microbatch size for training on one CPU core.

    Matmuls reach full throughput at about 128 rows, and more only fill the cache.
    """
    return 128

  def run(
    self, state: jax.Array, xs: jax.Array, is_sequence: bool, **kwargs: Any
  ) -> tuple[jax.Array, jax.Array]:
    """Runs one step, or a sequence if `is_sequence`, from an unflattened state."""
    raise NotImplementedError

  @nn.nowrap
  def initialize_carry(
    self, rng: jax.Array | None, input_shape: Sequence[int]
  ) -> jax.Array:
    """Returns the initial carry for one step's `input_shape`, [*batch, *features]."""
    del rng
    state = self.initial_state(float)  # float64 if JAX has that enabled.
    return make_carry(state, input_shape[: -self.input_rank], self.flat_carry)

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
      **keywords: those of `rmc_jax.step`.
    """
    return self._run_from_carry(carry, jnp.asarray(inputs), False, reset, kwargs)

  def unroll(
    self, carry: jax.Array, inputs: ArrayLike, **kwargs: Any
  ) -> tuple[jax.Array, jax.Array]:
    """Runs a sequence [*batch, T, *features], with the keywords of `rmc_jax.unroll`."""
    return self._run_from_carry(carry, jnp.asarray(inputs), True, None, kwargs)

  @nn.compact
  def _run_from_carry(
    self,
    carry: jax.Array,
    xs: jax.Array,
    is_sequence: bool,
    reset: ArrayLike | None,
    kwargs: dict[str, Any],
  ) -> tuple[jax.Array, Any]:
    time_major = kwargs.get("time_major", False)
    batch_shape = get_batch_shape(xs, self.input_rank, is_sequence, time_major)
    initial_state = self.initial_state(float)
    state = unpack_carry(carry, initial_state, batch_shape, self.flat_carry, reset)
    state, outputs = self.run(state, xs, is_sequence, **kwargs)
    return state.reshape(carry.shape), outputs

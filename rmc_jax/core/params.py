"""The parameter tree and the initial memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rmc_jax.core.config import RMCConfig
from rmc_jax.validation import check_size

Params = Mapping[str, Any]
# (key, shape, dtype) -> an array, or a pytree around one such as `nn.Partitioned`.
KernelInit = Callable[..., Any]
Shapes = dict[str, dict[str, tuple[int, ...]]]

_SLOT_EMBEDDING_STD = 0.5
# Of the gates' initial kernels, so that the address alone decides the first writes.
_ADDRESSED_GATE_SCALE = 0.1


def get_param_shapes(config: RMCConfig, row_count: int, row_size: int) -> Shapes:
  """Returns the parameter shapes, by layer, for inputs [row_count, row_size]."""

  def get_dense_shapes(input_size: int, output_size: int) -> dict[str, tuple[int, ...]]:
    return {"kernel": (input_size, output_size), "bias": (output_size,)}

  def get_norm_shapes(size: int) -> dict[str, tuple[int, ...]]:
    return {"scale": (size,), "bias": (size,)}

  width = config.width
  shapes = {"input": get_dense_shapes(row_size, width)}
  for block in range(config.num_blocks):
    shapes[f"qkv_{block}"] = get_dense_shapes(width, config.qkv_width)
    shapes[f"qkv_norm_{block}"] = get_norm_shapes(config.qkv_width)
    shapes[f"attention_norm_{block}"] = get_norm_shapes(width)
    shapes[f"mlp_norm_{block}"] = get_norm_shapes(width)
  for layer in range(config.attention_mlp_layers):
    shapes[f"mlp_{layer}"] = get_dense_shapes(width, width)
  if gate_size := config.num_gates * config.gate_width:
    gate_row_count = 1 if config.pool_gate_inputs else row_count
    shapes["gates_from_input"] = get_dense_shapes(gate_row_count * width, gate_size)
    shapes["gates_from_memory"] = get_dense_shapes(width, gate_size)
  if config.learn_initial_memory:
    shapes["initial"] = {"memory": (config.mem_slots, width)}
  if config.slot_embedding:
    shapes["slots"] = {"embedding": (config.mem_slots, width)}
  query_width = config.num_heads * config.key_width
  for hop in range(1, config.num_read_hops):
    block = config.num_blocks - 1 + hop
    shapes[f"query_{block}"] = get_dense_shapes(width, query_width)
    shapes[f"query_norm_{block}"] = get_norm_shapes(query_width)
    shapes[f"attention_norm_{block}"] = get_norm_shapes(width)
    shapes[f"mlp_norm_{block}"] = get_norm_shapes(width)
  return shapes


class ShapeMismatch(NamedTuple):
  """A parameter's path, joined by "/", and its two shapes. None means absent."""

  name: str
  actual: tuple[int, ...] | None
  expected: tuple[int, ...] | None


def find_shape_mismatches(actual: Any, expected: Any) -> list[ShapeMismatch]:
  """Returns the leaves whose shapes differ between two pytrees, sorted by path.

  A leaf is anything with a `shape`, or a tuple of sizes. A flat dictionary with keys
  such as "input/kernel" is equivalent to the nested one.
  """

  def is_shape(node: Any) -> bool:
    return type(node) is tuple and all(isinstance(size, int) for size in node)

  actual_shapes, expected_shapes = (
    {
      jax.tree_util.keystr(path, simple=True, separator="/"): (
        leaf if is_shape(leaf) else np.shape(leaf)
      )
      for path, leaf in jax.tree.leaves_with_path(tree, is_shape)
    }
    for tree in (actual, expected)
  )
  return [
    ShapeMismatch(name, actual_shapes.get(name), expected_shapes.get(name))
    for name in sorted(actual_shapes.keys() | expected_shapes.keys())
    if actual_shapes.get(name) != expected_shapes.get(name)
  ]


def check_param_shapes(params: Params, expected: Any, description: str) -> None:
  """Raises a ValueError unless `params` has the shapes that `description` requires."""
  if not (mismatches := find_shape_mismatches(params, expected)):
    return
  missing = sorted(set(expected) - set(params))
  unexpected = sorted(set(params) - set(expected))
  details = f"missing {missing}, unexpected {unexpected}"
  if not missing and not unexpected:
    details = "{} has shape {}, expected {}".format(*mismatches[0])
  raise ValueError(f"params do not match {description}: {details}")


def check_params(
  params: Params, config: RMCConfig, row_count: int, row_size: int
) -> None:
  """Raises a ValueError unless `params` matches `config` and the input shape."""
  check_param_shapes(
    params,
    get_param_shapes(config, row_count, row_size),
    f"config and an input of {row_count} row(s) of {row_size} values",
  )


def init_kernel(
  key: jax.Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32
) -> jax.Array:
  """Sonnet's initializer: a normal truncated at 2 std, with no variance correction."""
  return jax.random.truncated_normal(key, -2, 2, shape, dtype) * shape[0] ** -0.5


def check_param_dtype(dtype: DTypeLike) -> None:
  """Raises a ValueError unless `dtype` is a floating-point dtype."""
  if not jnp.issubdtype(dtype, jnp.floating):
    raise ValueError(f"param_dtype must be a floating-point dtype, got {dtype!r}")


def init_params(
  key: jax.Array,
  config: RMCConfig,
  input_shape: Sequence[int],
  dtype: DTypeLike = jnp.float32,
  *,
  kernel_init: KernelInit = init_kernel,
) -> Params:
  """Initializes the parameters as Sonnet does.

  Kernels are normal with a standard deviation of 1 / √fan_in, truncated at two standard
  deviations. Biases are 0 and layer norm scales are 1.

  Args:
    key: a PRNG key.
    config: the core's hyperparameters.
    input_shape: one step's input without batch axes: (D,), or (R, D) for R rows.
    dtype: the dtype of the parameters.
    kernel_init: the initializer of every kernel, as in `jax.nn.initializers`.

  Returns:
    `{layer: {name: array}}`, as listed in docs/core.md.

  Example:
    >>> import jax, jax.numpy as jnp, rmc_jax as rmc
    >>> config = rmc.RMCConfig(mem_slots=3, num_heads=2, head_size=4)
    >>> params = rmc.init_params(jax.random.key(0), config, (5,))
    >>> params["input"]["kernel"].shape
    (5, 8)
  """
  if not isinstance(input_shape, Sequence) or len(input_shape) not in (1, 2):
    raise ValueError(f"input_shape must be (D,) or (R, D), got {input_shape!r}")
  check_param_dtype(dtype)
  for size in input_shape:
    check_size(f"each size in input_shape={tuple(input_shape)}", size)

  def init_array(key: jax.Array, name: str, shape: tuple[int, ...]) -> jax.Array:
    if name == "kernel":
      return kernel_init(key, shape, dtype)
    if name == "memory":
      return jnp.eye(shape[0], shape[1], dtype=dtype)
    if name == "embedding":
      return _SLOT_EMBEDDING_STD * jax.random.normal(key, shape, dtype)
    return jnp.full(shape, name == "scale", dtype)

  shapes = get_param_shapes(config, *(1, *input_shape)[-2:])
  keys = jax.random.split(key, len(shapes))
  params = {
    layer: {name: init_array(key, name, shape) for name, shape in shapes[layer].items()}
    for layer, key in zip(shapes, keys, strict=True)
  }
  if config.addressed_gates:
    for layer in (params[f"qkv_{block}"] for block in range(config.num_blocks)):
      layer["kernel"] = jax.tree.map(
        lambda kernel: _copy_keys_to_queries(config, kernel), layer["kernel"]
      )
    for layer in (params["gates_from_input"], params["gates_from_memory"]):
      layer["kernel"] = jax.tree.map(
        lambda kernel: kernel * _ADDRESSED_GATE_SCALE, layer["kernel"]
      )
  return params


def _copy_keys_to_queries(config: RMCConfig, kernel: jax.Array) -> jax.Array:
  """Makes the logits symmetric, so that a write and a read find the same slot."""
  size, heads = config.key_width, kernel.reshape(len(kernel), config.num_heads, -1)
  return heads.at[..., :size].set(heads[..., size : 2 * size]).reshape(kernel.shape)


def initial_memory(
  config: RMCConfig,
  batch_shape: Sequence[int] = (),
  *,
  dtype: DTypeLike | None = None,
  params: Params | None = None,
) -> jax.Array:
  """Returns the initial memory: the identity matrix, truncated or padded to [N, F].

  Args:
    config: the core's hyperparameters.
    batch_shape: the batch axes, which may be `()`.
    dtype: the dtype of the memory: by default float32, or a learned one's if wider.
    params: the parameters, needed if the initial memory is learned.

  Returns:
    [*batch, N, F].

  Example:
    >>> import rmc_jax as rmc
    >>> rmc.initial_memory(rmc.RMCConfig(2, num_heads=1, head_size=3)).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
  """
  if not isinstance(batch_shape, Sequence):
    raise ValueError(f"batch_shape must be a tuple such as (32,), got {batch_shape!r}")
  if not config.learn_initial_memory:
    memory = jnp.eye(config.mem_slots, config.width, dtype=jnp.float32)
  elif params is None:
    raise ValueError("learn_initial_memory=True needs params=, but params is None")
  else:
    memory = jnp.asarray(params["initial"]["memory"])
  memory = memory.astype(dtype or jnp.promote_types(memory.dtype, jnp.float32))
  return jnp.broadcast_to(memory, (*batch_shape, *memory.shape))

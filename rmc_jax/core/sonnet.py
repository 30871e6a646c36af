"""Weights from Sonnet's `RelationalMemory`."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax.typing import ArrayLike

from rmc_jax.core.config import RMCConfig
from rmc_jax.core.params import Params, check_params

_DENSE = {"kernel": "w", "bias": "b"}
_NORM = {"scale": "gamma", "bias": "beta"}


def _get_sonnet_module_names(config: RMCConfig) -> dict[str, str]:
  """Returns each layer's Sonnet module name, numbered in order of creation."""

  def add_suffix(kind: str, index: int) -> str:
    return f"{kind}_{index}" if index else kind

  modules = {"input": "linear"}
  for block in range(config.num_blocks):
    modules[f"qkv_{block}"] = f"linear_{block + 1}"
    for offset, name in enumerate(("qkv", "attention", "mlp")):
      modules[f"{name}_norm_{block}"] = add_suffix("layer_norm", 3 * block + offset)
  for layer in range(config.attention_mlp_layers):
    modules[f"mlp_{layer}"] = f"mlp/linear_{layer}"
  if config.num_gates:
    modules["gates_from_input"] = f"linear_{config.num_blocks + 1}"
    modules["gates_from_memory"] = f"linear_{config.num_blocks + 2}"
  return modules


def from_sonnet(variables: Mapping[str, ArrayLike], config: RMCConfig) -> Params:
  """Renames the variables of one `snt.RelationalMemory` to an RMC parameter tree.

  No value changes, so this converts gradients too. A learned initial memory, which
  Sonnet lacks, starts at Sonnet's fixed one.

  Args:
    variables: arrays by name, such as "relational_memory/linear/w". The scope may
      be any that all of them share, and names may end in ":0".
    config: the hyperparameters of the Sonnet module.

  Returns:
    Parameters with the structure of `init_params`.
  """
  scopes = {
    n.rpartition("mlp/linear_0/w")[0] for n in variables if "mlp/linear_0/w" in n
  }
  if len(scopes) != 1:
    raise ValueError(f"variables must hold exactly one core, got {sorted(variables)}")
  scope = scopes.pop()
  arrays = {name.removesuffix(":0"): value for name, value in variables.items()}
  names = {
    layer: {
      name: f"{scope}{module}/{sonnet_name}"
      for name, sonnet_name in (_NORM if "norm" in layer else _DENSE).items()
    }
    for layer, module in _get_sonnet_module_names(config).items()
  }
  expected = {name for layer in names.values() for name in layer.values()}
  if expected != set(arrays):
    raise ValueError(
      f"variables do not match config: missing {sorted(expected - set(arrays))}, "
      f"unexpected {sorted(set(arrays) - expected)}"
    )
  params = {
    layer: {
      name: jnp.asarray(arrays[sonnet_name]) for name, sonnet_name in leaves.items()
    }
    for layer, leaves in names.items()
  }
  kernel = params["input"]["kernel"]
  if config.learn_initial_memory:
    identity = jnp.eye(config.mem_slots, config.width, dtype=kernel.dtype)
    params["initial"] = {"memory": identity}
  gates = params.get("gates_from_input")
  row_count = max(1, len(gates["kernel"]) // config.width) if gates else 1
  check_params(params, config, row_count, len(kernel))
  return params

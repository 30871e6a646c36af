"""The pre-norm residual blocks that the minGRU and the Transformer share."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rmc_jax.cells.baseline import Baseline, Scan
from rmc_jax.core import Params, layers
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.validation import check_size


class ResidualCell(Baseline):
  """An input projection, residual blocks and a final layer norm. Each block computes:

    x = x + dense(mix(dense(norm(x))))
    x = x + dense(gelu(dense(norm(x))))

  Only `mix` passes information between steps, so every matmul covers all steps at once.
  A subclass implements `initial_state`, `get_mixer_sizes` and `mix_steps`.

  Attributes:
    features: the width of the residual stream and the output.
    num_layers: the number of blocks.
    mlp_ratio: the MLP's hidden width divided by `features`.
  """

  features: int = 128
  num_layers: int = 2
  mlp_ratio: int = 4

  def __post_init__(self) -> None:
    for name in ("features", "num_layers", "mlp_ratio"):
      check_size(name, getattr(self, name))
    super().__post_init__()

  def get_mixer_sizes(self) -> tuple[int, int]:
    """Returns the input and output widths of `mix_steps`."""
    raise NotImplementedError

  def mix_steps(
    self, state: jax.Array, xs: jax.Array, masks: SequenceMasks
  ) -> tuple[jax.Array, jax.Array]:
    """Returns one block's final state [B, ...] and outputs, for `xs` [T, B, ...]."""
    raise NotImplementedError

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    width, hidden_size = self.features, self.mlp_ratio * self.features
    mixer_input_size, mixer_output_size = self.get_mixer_sizes()
    sizes, norm_names = {"input": (input_size, width)}, ["output_norm"]
    for index in range(self.num_layers):
      sizes[f"mixer_in_{index}"] = width, mixer_input_size
      sizes[f"mixer_out_{index}"] = mixer_output_size, width
      sizes[f"mlp_in_{index}"] = width, hidden_size
      sizes[f"mlp_out_{index}"] = hidden_size, width
      norm_names += [f"mixer_norm_{index}", f"mlp_norm_{index}"]
    params = {
      name: self.init_dense(layer_key, *sizes[name])
      for name, layer_key in zip(sizes, jax.random.split(key, len(sizes)), strict=True)
    }
    for name in norm_names:
      scale = jnp.ones(width, self.param_dtype)
      params[name] = {"scale": scale, "bias": jnp.zeros_like(scale)}
    return params

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    dense = layers.bind_dense_layers(params, self.compute_dtype)
    xs, states = dense("input", xs), []
    for index in range(self.num_layers):
      ys = layers.layer_norm(params[f"mixer_norm_{index}"], xs)
      ys = dense(f"mixer_in_{index}", ys)
      final_state, ys = self.mix_steps(state[:, index], ys, scan.masks)
      states.append(final_state)
      xs += dense(f"mixer_out_{index}", ys)
      ys = layers.layer_norm(params[f"mlp_norm_{index}"], xs)
      xs += dense(f"mlp_out_{index}", jax.nn.gelu(dense(f"mlp_in_{index}", ys)))
    outputs = layers.layer_norm(params["output_norm"], xs)
    return jnp.stack(states, 1), scan.masks.repeat_last_output(outputs)

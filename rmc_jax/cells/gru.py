"""The gated recurrent unit."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells.baseline import Baseline, Scan, run_stack
from rmc_jax.cells.lstm import get_recurrent_layer
from rmc_jax.core import Params, layers
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.validation import check_size

_MAX_CACHED_WEIGHTS = 2**17  # About what fits a CPU's L2 cache beside its gradient.
_MAX_CACHED_LOGITS = 2**19  # Of all steps.


def _should_project_each_step(layer: Params, xs: jax.Array) -> bool:
  """Returns whether the weights fit a CPU's cache and the logits of `xs` do not.

  Projecting all steps at once, and deferring the weight gradients, then costs more in
  memory traffic than the larger matmuls save.
  """
  logit_count = xs.shape[0] * xs.shape[1] * len(layer["bias"])
  return (
    jax.default_backend() == "cpu"
    and layer["input_kernel"].size + layer["kernel"].size <= _MAX_CACHED_WEIGHTS
    and not jax.export.is_symbolic_dim(logit_count)
    and logit_count > _MAX_CACHED_LOGITS
  )


def _apply_step(
  params: Params,
  dense: layers.Dense,
  h: jax.Array,
  input_logits: jax.Array,
  masks: SequenceMasks,
) -> tuple[jax.Array, jax.Array]:
  del params
  h = masks.apply_resets(h, 0.0)
  x_r, x_z, x_n = jnp.split(input_logits, 3, -1)
  h_r, h_z, h_n = jnp.split(dense("state", h), 3, -1)
  reset_gate, update_gate = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
  candidate = jnp.tanh(x_n + reset_gate * h_n)
  h = masks.mask_finished((1 - update_gate) * candidate + update_gate * h, h)
  return h, h


def _project_and_apply_step(
  params: Params, dense: layers.Dense, h: jax.Array, x: jax.Array, masks: SequenceMasks
) -> tuple[jax.Array, jax.Array]:
  return _apply_step(params, dense, h, dense("input", x), masks)


class GRUCell(Baseline):
  """A GRU with the equations of `flax.linen.GRUCell`, stacked as `LSTMCell` is.

    r, z = sigmoid(dense(x) + dense(h))
    n = tanh(dense(x) + r * dense(h))
    h' = (1 - z) * n + z * h

  The carry is [*batch, num_layers, features], and the output concatenates all layers.

  Attributes:
    features: the width of a layer.
    num_layers: the number of layers.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.GRUCell(features=4))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 4)
  """

  features: int = 256
  num_layers: int = 1

  def __post_init__(self) -> None:
    check_size("features", self.features)
    check_size("num_layers", self.num_layers)
    super().__post_init__()

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros((self.num_layers, self.features), dtype)

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    width, params = self.features, {}
    for index, layer_key in enumerate(jax.random.split(key, self.num_layers)):
      size = input_size + (index > 0) * width
      layer = self.init_split_layer(layer_key, size, width, 3 * width)
      params[f"layer_{index}"] = {**layer, "input_bias": jnp.zeros_like(layer["bias"])}
    return params

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    def run_layer(
      layer: Params, h: jax.Array, xs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
      input_layer = {"kernel": layer["input_kernel"], "bias": layer["input_bias"]}
      step_params = {"state": get_recurrent_layer(layer)}
      if _should_project_each_step(layer, xs):
        step_params["input"] = input_layer
        return scan(_project_and_apply_step, step_params, h, xs, defer_grads=False)
      input_logits = layers.dense(input_layer, xs, self.compute_dtype)
      return scan(_apply_step, step_params, h, input_logits)

    return run_stack(run_layer, params, state, xs)

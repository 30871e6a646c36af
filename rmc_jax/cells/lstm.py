"""The paper's LSTM, and its bank of LSTMs that it calls EntNet."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from rmc_jax.cells.baseline import Baseline, Scan, run_stack
from rmc_jax.core import Params, layers
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.errors import UsageError
from rmc_jax.validation import check_number, check_size

State = tuple[jax.Array, jax.Array]
HiddenTransform = Callable[[jax.Array], jax.Array]  # Applied to h before the gates.


def project_inputs(
  layer: Params, xs: jax.Array, forget_bias: float, dtype: DTypeLike | None
) -> jax.Array:
  """Returns the input's term of an LSTM's gate logits, with `forget_bias` added."""
  offsets = jnp.array([0, 0, forget_bias, 0], xs.dtype).repeat(len(layer["bias"]) // 4)
  return layers.dense({"kernel": layer["input_kernel"], "bias": offsets}, xs, dtype)


def get_recurrent_layer(layer: Params) -> Params:
  return {"kernel": layer["kernel"], "bias": layer["bias"]}


def update_lstm_state(c: jax.Array, logits: jax.Array) -> State:
  """Returns the next cell state c and hidden state h."""
  input_gate, candidate, forget_gate, output_gate = jnp.split(logits, 4, -1)
  c = jax.nn.sigmoid(forget_gate) * c + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
  return c, jax.nn.sigmoid(output_gate) * jnp.tanh(c)


def _apply_step(
  transform_hidden: HiddenTransform,
  params: Params,
  dense: layers.Dense,
  state: State,
  input_logits: jax.Array,
  masks: SequenceMasks,
) -> tuple[State, jax.Array]:
  del params
  c, h = state = masks.apply_resets(state, (0.0, 0.0))
  state = masks.mask_finished(
    update_lstm_state(c, input_logits + dense("state", transform_hidden(h))), state
  )
  return state, state[1]


def run_layer(
  cell: Any,
  layer: Params,
  state: jax.Array,
  xs: jax.Array,
  scan: Scan,
  transform_hidden: HiddenTransform = lambda h: h,
) -> tuple[jax.Array, jax.Array]:
  """Runs one LSTM layer of `cell` over all steps, from a `state` [B, 2, ...]."""
  final_state, hs = scan(
    functools.partial(_apply_step, transform_hidden),
    {"state": get_recurrent_layer(layer)},
    (state[:, 0], state[:, 1]),
    project_inputs(layer, xs, cell.forget_bias, cell.compute_dtype),
  )
  return jnp.stack(final_state, 1), hs


class LSTMCell(Baseline):
  """Sonnet's LSTM, optionally stacked with skip connections.

    i, g, f, o = dense([x, h])
    c' = sigmoid(f + forget_bias) * c + sigmoid(i) * tanh(g)
    h' = sigmoid(o) * tanh(c')

  Unlike Flax's cell it adds a fixed bias to the forget gate. Each layer after the
  first reads the input and the layer below, and the output concatenates all layers.
  The carry is [*batch, num_layers, 2, features], holding c and then h.

  Attributes:
    features: the width of a layer.
    num_layers: the number of layers.
    forget_bias: a constant added to the forget gate's logits.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.LSTMCell(features=4, num_layers=2))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 8)
  """

  features: int = 256
  num_layers: int = 1
  forget_bias: float = 1.0

  non_config_fields = ("forget_bias",)

  def __post_init__(self) -> None:
    check_size("features", self.features)
    check_size("num_layers", self.num_layers)
    check_number("forget_bias", self.forget_bias)
    super().__post_init__()

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros((self.num_layers, 2, self.features), dtype)

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    width = self.features
    return {
      f"layer_{index}": self.init_split_layer(
        key, input_size + (index > 0) * width, width, 4 * width
      )
      for index, key in enumerate(jax.random.split(key, self.num_layers))
    }

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    return run_stack(functools.partial(run_layer, self, scan=scan), params, state, xs)


class EntNetCell(Baseline):
  """The paper's EntNet: separate LSTMs that read the same input, with summed outputs.

  It only resembles the Recurrent Entity Network of Henaff et al. 2017. The carry is
  [*batch, num_cells, 2, width], holding c and then h, and the output is `width` wide.

  Attributes:
    features: the units of all LSTMs together. `width` is `features // num_cells`.
    num_cells: the number of LSTMs.
    forget_bias: a constant added to the forget gates' logits.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.EntNetCell(features=8, num_cells=2))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 4)
  """

  features: int = 1024
  num_cells: int = 4
  forget_bias: float = 1.0

  non_config_fields = ("forget_bias",)

  @classmethod
  def resize_config_values(cls, values: Mapping[str, Any], size: int) -> dict[str, int]:
    return {"features": size * values["num_cells"]}

  def __post_init__(self) -> None:
    check_size("features", self.features)
    check_size("num_cells", self.num_cells)
    check_number("forget_bias", self.forget_bias)
    if self.features < self.num_cells:
      raise UsageError(
        f"features={self.features} must be at least num_cells={self.num_cells}"
      )
    super().__post_init__()

  @property
  def width(self) -> int:
    return self.features // self.num_cells

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros((self.num_cells, 2, self.width), dtype)

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    # Not stacked, since SOAP and Muon take only matrices.
    return {
      f"cell_{index}": self.init_split_layer(
        key, input_size, self.width, 4 * self.width
      )
      for index, key in enumerate(jax.random.split(key, self.num_cells))
    }

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    # One after another, so that each one's weights stay in the cache through its scan.
    states, outputs = zip(
      *(
        run_layer(self, params[f"cell_{index}"], state[:, index], xs, scan)
        for index in range(self.num_cells)
      ),
      strict=True,
    )
    return jnp.stack(states, 1), sum(outputs[1:], outputs[0])

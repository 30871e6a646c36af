"""The Differentiable Neural Computer: a controller and its external memory."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rmc_jax.cells import dnc_memory, lstm
from rmc_jax.cells.baseline import Baseline, Scan
from rmc_jax.cells.dnc_memory import Interface, Memory, Shapes
from rmc_jax.core import Params, layers
from rmc_jax.core.masks import SequenceMasks
from rmc_jax.validation import check_choice, check_size

State = tuple[list[lstm.State], Memory]
_CLIP_VALUE = 20.0  # As in the DNC's own training script.


def _unflatten_arrays(flat: jax.Array, shapes: Shapes) -> list[jax.Array]:
  arrays = jnp.split(flat, np.cumsum([math.prod(shape) for shape in shapes[:-1]]), -1)
  return [p.reshape(*p.shape[:-1], *s) for p, s in zip(arrays, shapes, strict=True)]


def _clip_values(x: jax.Array) -> jax.Array:
  return jnp.clip(x, -_CLIP_VALUE, _CLIP_VALUE)


def _apply_step(
  shapes: Shapes,
  params: Params,
  dense: layers.Dense,
  state: State,
  input_logits: Sequence[jax.Array],
  masks: SequenceMasks,
) -> tuple[State, jax.Array]:
  """Returns the next state, and the controller's output with the read vectors."""
  del params
  lstm_states, memory = state = masks.apply_resets(
    state, jax.tree.map(lambda _: 0.0, state)
  )
  reads = jax.lax.collapse(memory.reads, 1)
  if lstm_states:
    updated: list[lstm.State] = []
    for index, (c, h) in enumerate(lstm_states):
      layer_input = jnp.concatenate(
        [reads, *(below for _, below in updated[-1:]), h], -1
      )
      c, h = lstm.update_lstm_state(
        c, input_logits[index] + dense(f"controller_{index}", layer_input)
      )
      updated.append((_clip_values(c), h))
    lstm_states, output = updated, jnp.concatenate([h for _, h in updated], -1)
  else:
    output = reads
    for index, offset in enumerate(input_logits):
      output = jax.nn.relu(offset + dense(f"controller_{index}", output))
    output = _clip_values(output)
  memory = dnc_memory.access_memory(
    memory, Interface(*_unflatten_arrays(dense("interface", output), shapes))
  )
  output = jnp.concatenate([output, jax.lax.collapse(memory.reads, 1)], -1)
  return masks.mask_finished((lstm_states, memory), state), output


class DNCCell(Baseline):
  """The DNC of Graves et al. 2016, with the equations of its authors' code.

  The carry is one vector for each example, which `unpack` splits.

  Attributes:
    features: the width of the output.
    memory_rows: the number of rows in the memory. Time grows with its square.
    memory_width: the width of a row.
    read_heads: the number of read heads.
    write_heads: the number of write heads.
    controller: "lstm" for a stack as in `LSTMCell`, or "feedforward" for ReLU layers.
    controller_features: the width of the controller's layers.
    controller_layers: the number of controller layers.

  Example:
    >>> import flax.linen as nn, jax, jax.numpy as jnp, rmc_jax as rmc
    >>> layer = nn.RNN(rmc.DNCCell(4, memory_rows=3, controller_features=8))
    >>> outputs, _ = layer.init_with_output(jax.random.key(0), jnp.ones((2, 7, 5)))
    >>> outputs.shape
    (2, 7, 4)
  """

  features: int = 256
  memory_rows: int = 80
  memory_width: int = 64
  read_heads: int = 4
  write_heads: int = 1
  controller: Literal["lstm", "feedforward"] = "lstm"
  controller_features: int = 256
  controller_layers: int = 2

  @classmethod
  def resize_config_values(cls, values: Mapping[str, Any], size: int) -> dict[str, int]:
    """Scales the controller, the output and a memory row in their proportions."""
    names = "controller_features", "features", "memory_width"
    return {name: math.ceil(size * values[name] / values[names[0]]) for name in names}

  def __post_init__(self) -> None:
    check_choice("controller", self.controller, ("lstm", "feedforward"))
    for name in (
      *("features", "memory_rows", "memory_width", "read_heads", "write_heads"),
      *("controller_features", "controller_layers"),
    ):
      check_size(name, getattr(self, name))
    super().__post_init__()

  @property
  def _state_shapes(self) -> Shapes:
    count = 2 * self.controller_layers * (self.controller == "lstm")
    return ((self.controller_features,),) * count + dnc_memory.get_memory_shapes(
      self.memory_rows, self.memory_width, self.read_heads, self.write_heads
    )

  @property
  def _interface_shapes(self) -> Shapes:
    heads = self.read_heads, self.write_heads
    return dnc_memory.get_interface_shapes(self.memory_width, *heads)

  @nn.nowrap
  def initial_state(self, dtype: DTypeLike) -> jax.Array:
    return jnp.zeros(sum(map(math.prod, self._state_shapes)), dtype)

  @nn.nowrap
  def cpu_tile(self) -> int:
    """Returns a smaller microbatch size for a larger state, to fit the CPU cache."""
    size = sum(map(math.prod, self._state_shapes))
    return min(max(2**17 // size, 16), super().cpu_tile())

  @nn.nowrap
  def unpack(self, carry: jax.Array) -> State:
    """Splits `carry` into each LSTM layer's (c, h) and the memory."""
    arrays, count = _unflatten_arrays(carry, self._state_shapes), len(Memory._fields)
    lstm_states = zip(arrays[:-count:2], arrays[1:-count:2], strict=True)
    return list(lstm_states), Memory(*arrays[-count:])

  @nn.nowrap
  def make_params(self, input_size: int, key: jax.Array) -> Params:
    width, count = self.controller_features, self.controller_layers
    reads, params = self.read_heads * self.memory_width, {}
    *keys, interface_key, output_key = jax.random.split(key, count + 2)
    for index, key in enumerate(keys):
      if self.controller == "lstm":
        sizes = input_size, reads + width * (1 + (index > 0)), 4 * width
      else:
        sizes = (0, width, width) if index else (input_size, reads, width)
      layer = self.init_split_layer(key, *sizes)
      params[f"controller_{index}"] = (
        layer if sizes[0] else lstm.get_recurrent_layer(layer)
      )
    hidden_size = width * (count if self.controller == "lstm" else 1)
    interface_size = sum(map(math.prod, self._interface_shapes))
    params["interface"] = self.init_dense(interface_key, hidden_size, interface_size)
    params["output"] = self.init_dense(output_key, hidden_size + reads, self.features)
    return params

  @nn.nowrap
  def apply_sequence(
    self, params: Params, state: jax.Array, xs: jax.Array, scan: Scan
  ) -> tuple[jax.Array, jax.Array]:
    def project_inputs(layer: Params) -> jax.Array:
      if self.controller == "lstm":
        return lstm.project_inputs(layer, xs, 1.0, self.compute_dtype)
      if "input_kernel" not in layer:
        return jnp.zeros((xs.shape[0], 1, 1), xs.dtype)
      kernel = layer["input_kernel"]
      return layers.contract("tbi,io->tbo", xs, kernel, dtype=self.compute_dtype)

    names = [f"controller_{index}" for index in range(self.controller_layers)]
    final_state, outputs = scan(
      functools.partial(_apply_step, self._interface_shapes),
      {name: lstm.get_recurrent_layer(params[name]) for name in (*names, "interface")},
      self.unpack(state),
      [project_inputs(params[name]) for name in names],
    )
    packed = jnp.concatenate(
      [jax.lax.collapse(a, 1) for a in jax.tree.leaves(final_state)], 1
    )
    return packed, _clip_values(
      layers.dense(params["output"], outputs, self.compute_dtype)
    )

"""Flax cells that share one interface, so that any task takes any core."""

from rmc_jax.cells.base import Cell
from rmc_jax.cells.conv_lstm import ConvLSTMCell
from rmc_jax.cells.dnc import DNCCell
from rmc_jax.cells.gru import GRUCell
from rmc_jax.cells.lstm import EntNetCell, LSTMCell
from rmc_jax.cells.memoryless import MemorylessCell
from rmc_jax.cells.min_gru import MinGRUCell
from rmc_jax.cells.rmc import RMC, RMCCell
from rmc_jax.cells.transformer import TransformerCell

__all__ = [
  "RMC",
  "Cell",
  "ConvLSTMCell",
  "DNCCell",
  "EntNetCell",
  "GRUCell",
  "LSTMCell",
  "MemorylessCell",
  "MinGRUCell",
  "RMCCell",
  "TransformerCell",
]

"""The cells that `model.core` can name. A new cell needs one entry here."""

from rmc_jax.cells.base import Cell
from rmc_jax.cells.conv_lstm import ConvLSTMCell
from rmc_jax.cells.dnc import DNCCell
from rmc_jax.cells.gru import GRUCell
from rmc_jax.cells.lstm import EntNetCell, LSTMCell
from rmc_jax.cells.memoryless import MemorylessCell
from rmc_jax.cells.min_gru import MinGRUCell
from rmc_jax.cells.rmc import RMCCell
from rmc_jax.cells.transformer import TransformerCell

CELLS: dict[str, type[Cell]] = {
  "rmc": RMCCell,
  "lstm": LSTMCell,
  "dnc": DNCCell,
  "entnet": EntNetCell,
  "convlstm": ConvLSTMCell,
  "memoryless": MemorylessCell,
  "gru": GRUCell,
  "mingru": MinGRUCell,
  "transformer": TransformerCell,
}

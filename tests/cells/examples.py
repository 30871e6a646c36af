"""Small cells for the tests.

`CELLS` has every cell. `CELL_FIELDS` has those of test_interface.py, which compiles
many programs for each. test_sequence_models.py covers the other baselines.
"""

import rmc_jax as rmc

CELL_FIELDS = {
  rmc.RMCCell: {
    "mem_slots": 3,
    "num_heads": 2,
    "head_size": 3,
  },  # Slots equal the batch.
  rmc.LSTMCell: {"features": 3, "num_layers": 2},
  rmc.EntNetCell: {"features": 7, "num_cells": 2},
  rmc.ConvLSTMCell: {"features": 2, "shape": (1, 2)},
  rmc.MemorylessCell: {"features": 6},
  rmc.DNCCell: {
    "features": 4,
    "memory_rows": 3,
    "memory_width": 2,
    "read_heads": 2,
    "controller_features": 3,
    "controller_layers": 1,
  },
}
_ENHANCED = rmc.RMCConfig.enhanced(**CELL_FIELDS[rmc.RMCCell])
CELLS = {cls.__name__: cls(**fields) for cls, fields in CELL_FIELDS.items()} | {
  "enhanced": rmc.RMCCell.from_config(_ENHANCED),
  "GRUCell": rmc.GRUCell(3, num_layers=2),
  "MinGRUCell": rmc.MinGRUCell(4, num_layers=1),
  "TransformerCell": rmc.TransformerCell(6, num_layers=1, num_heads=2, cache_size=2),
}

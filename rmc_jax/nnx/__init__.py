"""The RMC as Flax NNX modules, on the pure functions of `rmc_jax.core`."""

from rmc_jax.nnx.rmc import RMC, RMCCell

__all__ = ["RMC", "RMCCell"]

"""bAbI (Weston et al. 2015): 20 kinds of question about short stories."""

from rmc_jax.tasks.babi.task import Babi

__all__ = ["Babi"]

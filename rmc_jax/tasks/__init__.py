"""The built-in tasks. Each is imported on first access."""

from typing import TYPE_CHECKING

from rmc_jax.lazy import make_lazy_exports

if TYPE_CHECKING:
  from rmc_jax.tasks.associative_recall import AssociativeRecall as AssociativeRecall
  from rmc_jax.tasks.babi import Babi as Babi
  from rmc_jax.tasks.execute import LearningToExecute as LearningToExecute
  from rmc_jax.tasks.language import GigaWord as GigaWord
  from rmc_jax.tasks.language import Gutenberg as Gutenberg
  from rmc_jax.tasks.language import LanguageModelling as LanguageModelling
  from rmc_jax.tasks.language import Text as Text
  from rmc_jax.tasks.language import WikiText as WikiText
  from rmc_jax.tasks.line_farthest import LineFarthest as LineFarthest
  from rmc_jax.tasks.nth_farthest import NthFarthest as NthFarthest
  from rmc_jax.tasks.rl import ActorCritic as ActorCritic
  from rmc_jax.tasks.rl import BoxWorldTask as BoxWorldTask
  from rmc_jax.tasks.rl import MiniPacmanTask as MiniPacmanTask
  from rmc_jax.tasks.rl import TMazeTask as TMazeTask
  from rmc_jax.tasks.sequences import Sequences as Sequences

_SUBMODULES = {
  "AssociativeRecall": "associative_recall",
  "Babi": "babi",
  "LearningToExecute": "execute",
  "GigaWord": "language",
  "Gutenberg": "language",
  "LanguageModelling": "language",
  "Text": "language",
  "WikiText": "language",
  "LineFarthest": "line_farthest",
  "NthFarthest": "nth_farthest",
  "ActorCritic": "rl",
  "BoxWorldTask": "rl",
  "MiniPacmanTask": "rl",
  "TMazeTask": "rl",
  "Sequences": "sequences",
}
__all__ = list(_SUBMODULES)
__getattr__, __dir__ = make_lazy_exports(__name__, _SUBMODULES)

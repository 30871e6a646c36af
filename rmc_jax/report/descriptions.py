"""The report's text about each built-in task and metric, by its recorded name.

A report is built from a run's files alone, so this text cannot come from the task.
"""

from typing import NamedTuple

_TASKS = {
  "associative_recall": "Associative recall: each step stores a value under a key and "
  "queries a key, and the model answers with the latest value stored under that key.",
  "babi": "bAbI: the model reads a story one sentence at a time, and answers questions "
  "about it. The data is by Weston et al. (2015, arXiv:1502.05698), under CC BY 3.0.",
  "boxworld": "Viewport BoxWorld: an agent that observes the 5x5 cells around it must "
  "open boxes in the right order to reach a gem.",
  "learning_to_execute": "Learning to Execute: the model reads a program one character "
  "at a time, and outputs its result.",
  "line_farthest": "Farthest on a line: the model reads six labeled points, one per "
  "step, and names the one that is n-th farthest from a seventh.",
  "mini_pacman": "Mini Pacman: an agent collects food in a maze, and avoids ghosts.",
  "nth_farthest": "Nth Farthest: the model reads labeled vectors, one per step, and "
  "names the one that is n-th farthest from the vector labeled m.",
  "sequences": "Sequence modeling: the model reads a sequence one step at a time, and "
  "predicts its target.",
  "t_maze": "The T-maze: an agent must remember a cue along a corridor, and turn to "
  "the goal at its end.",
  "actor_critic": "Reinforcement learning: an actor-critic agent maximizes its return.",
} | {
  name: f"Language modeling: the model predicts each next token of {corpus}."
  for name, corpus in {
    "language_modelling": "a corpus",
    "lm_gigaword": "English Gigaword",
    "lm_gutenberg": "books from Project Gutenberg",
    "lm_text": "a text",
    "lm_wikitext103": "WikiText",
  }.items()
}


class MetricDescription(NamedTuple):
  """A metric's caption, and whether it is a fraction to format as a percentage."""

  caption: str
  is_fraction: bool = False


_FRACTIONS = {
  "accuracy": "The fraction of predictions that are correct.",
  "accuracy_at_10x_length": "Accuracy on sequences ten times as long as in training.",
  "accuracy_by_rank": "Accuracy for each queried rank. Rank 1 is the farthest.",
  "accuracy_without_comparing": "Chance: the accuracy of ignoring the vectors.",
  "answer_accuracy": "The fraction of answers that match exactly.",
  "error_by_task": "The fraction of wrong answers in each task.",
  "mean_error": "The fraction of wrong answers, averaged over the tasks.",
  "solved": "The fraction of episodes that reach the goal.",
  "solved_by_corridor": "The fraction of episodes solved, by corridor length.",
  "stage_accuracy": "Accuracy on the examples of the current curriculum stage.",
  "unknown_share": "The fraction of tokens that are out of vocabulary.",
  "gate_saturation": "The fraction of input and forget gates that are near 0 or 1, "
  "where they pass little gradient.",
  "input_attention": "The fraction of the slots' attention that goes to the input.",
}
_OTHER_METRICS = {
  "entropy": "The policy's entropy in nats. At 0 the policy is deterministic.",
  "failed_tasks": "The number of tasks with an error above 5%.",
  "grad_norm": "The global norm of the gradient, before clipping.",
  "learning_rate": "The optimizer's learning rate schedule.",
  "length": "The mean number of steps in an episode.",
  "longest_corridor": "The longest corridor in which 95% of episodes reach the goal.",
  "loss": "The mean of the training objective. Lower is better.",
  "mae": "The mean absolute error. Lower is better.",
  "perplexity": "The exponential of the cross-entropy per token. Lower is better.",
  "rmse": "The root mean squared error. Lower is better.",
  "score": "The mean return of an episode.",
  "stage": "The curriculum stage. Validation always uses the full task.",
  "standard_error": "The standard error of the mean return.",
  "tasks": "The numbers of the evaluated tasks.",
  "value_loss": "Half the critic's squared error against its V-trace targets.",
  "attention_entropy": "0 if each slot attends to one row, and 1 if to all equally.",
  "slot_similarity": "0 for orthogonal slots. At 1 the slots have collapsed to one.",
} | {
  name: f"The number of evaluated {name}."
  for name in ("episodes", "examples", "queries", "questions", "targets", "tokens")
}


def describe_task(name: str) -> str:
  """Returns one or two sentences on the task that a run records as `name`."""
  return _TASKS.get(name, f"A run of the custom task {name}.")


def describe_metric(name: str) -> MetricDescription:
  if name in _FRACTIONS:
    return MetricDescription(_FRACTIONS[name], is_fraction=True)
  return MetricDescription(_OTHER_METRICS.get(name, "A metric that the task defines."))

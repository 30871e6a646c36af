"""The curricula, loss and evaluation of Learning to Execute."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rmc_jax.runs.visualizations import TraceExample, Visualizations
from rmc_jax.tasks.base import CellTask
from rmc_jax.tasks.cores import make_core, trace_core, trace_examples
from rmc_jax.tasks.curriculum import Curriculum
from rmc_jax.tasks.execute import symbols
from rmc_jax.tasks.execute.interpreter import evaluate_program
from rmc_jax.tasks.execute.model import Model
from rmc_jax.tasks.execute.programs import MEMORIZATION, Example, Programs
from rmc_jax.tasks.readout import Readout
from rmc_jax.tasks.splits import GeneratedSplits
from rmc_jax.train.task import Evaluator, Loss, Mean, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_choice, check_number, check_size

_MAX_OPERAND_LENGTH = 2**10  # Multiplication builds an array of its square on the host.
# By curriculum: whether it has stages, and the fraction of uniform difficulty.
_CURRICULA = {
  "baseline": (False, 0.0),
  "naive": (True, 0.0),
  "mix": (False, 1.0),
  "combined": (True, 0.2),
  "sparse": (True, 0.2),
}


def _compute_accuracy(
  logits: jax.Array, answers: jax.Array, valid_mask: jax.Array
) -> Mean:
  """Returns the per-digit accuracy. End symbols are excluded: they would inflate it."""
  digit_mask = (answers < 10) & valid_mask[:, None]
  return Mean(((logits.argmax(-1) == answers) & digit_mask).sum(), digit_mask.sum())


def _compute_loss(logits: jax.Array, answers: jax.Array, valid_mask: jax.Array) -> Loss:
  loss_mask = (answers != symbols.PAD) & valid_mask[:, None]
  losses = optax.softmax_cross_entropy_with_integer_labels(logits, answers)
  exact_match = (logits.argmax(-1) == answers).all(-1, where=loss_mask) & valid_mask
  metrics = {
    "accuracy": _compute_accuracy(logits, answers, valid_mask),
    "answer_accuracy": Mean(exact_match.sum(), valid_mask.sum()),
  }
  return Loss((losses * loss_mask).sum(), loss_mask.sum(), metrics)


class LearningToExecute(CellTask):
  """Program evaluation, configured by experiments/configs/learning_to_execute.py."""

  name = "learning_to_execute"
  score = percent_metric = "accuracy"
  higher_is_better = True
  symbol_count = symbols.COUNT

  def __init__(self, config: ConfigDict) -> None:
    data, model, curriculum = config.data, config.model, config.curriculum
    check_choice("curriculum.name", curriculum.name, _CURRICULA)
    check_number("curriculum.threshold", curriculum.threshold, 0, 1)
    if config.task not in MEMORIZATION:
      check_size("data.length", data.length, 1, _MAX_OPERAND_LENGTH)
    nesting = 1 if config.task in MEMORIZATION else data.nesting
    self.programs = Programs(config.task, data.length, nesting, data.extra_digits)
    has_stages, self._mix_fraction = _CURRICULA[curriculum.name]
    self._is_sparse = curriculum.name == "sparse"
    # The literals grow to their full length at each nesting in turn.
    self._last_stage = data.length * nesting - 1
    count = self._last_stage * has_stages
    self._curriculum = Curriculum(
      (curriculum.threshold,) * count,
      (-1.0,) * (count + 1),
      curriculum.window,
      curriculum.patience,
    )
    self._splits = GeneratedSplits(data, self._score_examples)
    self.model = Model(
      make_core(model),
      None if model.share_core else make_core(model),
      Readout(symbols.COUNT, **model.readout),
      model.input_scale,
      model.decoder_input,
    )

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    params = self.model.init(key, jnp.zeros((1, 1), jnp.int32), 1)["params"]
    return params, Stream(self._curriculum.make_initial_level())

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: None
  ) -> tuple[Example, jax.Array]:
    """Returns the examples, and whether each has the current stage's difficulty."""
    current = stream.shared.stage if self._curriculum.thresholds else self._last_stage

    def sample_example(key: jax.Array) -> tuple[Example, jax.Array]:
      mix_key, stage_key, key = jax.random.split(key, 3)
      is_mixed = jax.random.bernoulli(mix_key, self._mix_fraction)
      random_stage = jax.random.randint(stage_key, (), 0, self._last_stage + 1)
      stage = jnp.where(is_mixed, random_stage, current)
      nesting, length = jnp.divmod(stage, self.programs.length)
      length, density, full_length = length + 1, None, self.programs.length
      if self._is_sparse:
        density = jnp.where(is_mixed, 1, length / full_length)
        length = jnp.where(is_mixed, length, full_length)
      return self.programs.sample_example(
        key, length, nesting + 1, density
      ), stage == current

    return jax.vmap(sample_example)(keys)

  def loss(self, params: PyTree, batch: PyTree, keys: jax.Array | None = None) -> Loss:
    (programs, answers), stage_mask = batch
    logits = self.apply_model(params, programs, answers.shape[1], answers, keys)
    loss = _compute_loss(logits, answers, jnp.ones_like(stage_mask))
    stage_accuracy = _compute_accuracy(logits, answers, stage_mask)
    return loss._replace(metrics={**loss.metrics, "stage_accuracy": stage_accuracy})

  def advance(self, stream: Stream, batch: PyTree, loss: Loss) -> Stream:
    accuracy = loss.metrics["stage_accuracy"].value
    return Stream(self._curriculum.advance(stream.shared, accuracy))

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    return means | self._curriculum.get_metrics(shared)

  def trace(self, params: PyTree, batch: PyTree) -> list[Traced]:
    return trace_core(self.loss, params, batch)

  def predict(self, params: PyTree, inputs: PyTree) -> PyTree:
    """Returns the logits [batch, steps, symbols] for padded symbols [batch, T]."""
    return self.apply_model(params, inputs, self.programs.answer_size)

  def predict_step(self, params: PyTree, state: jax.Array, inputs: PyTree) -> PyTree:
    """Encodes one symbol, and decodes the answer as if the program ended there."""
    state = self.apply_model(params, state, inputs[:, None], method="encode")
    return state, self.apply_model(
      params, state, self.programs.answer_size, method="decode"
    )

  def input_shape(self) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((self.programs.program_size,), jnp.int32)

  def show(self, params: PyTree) -> Visualizations:
    """Traces three programs, and their decoding unless it is autoregressive."""
    keys = jax.random.split(jax.random.key(0), 3)
    programs, answers = jax.device_get(
      jax.jit(jax.vmap(self.programs.sample_example))(keys)
    )
    predictions = np.argmax(jax.jit(self.predict)(params, programs), -1)
    passes, visualized = trace_examples(self.predict, params, programs), []
    for index, (encoder_trace, *decoder_traces) in enumerate(zip(*passes, strict=True)):
      text, target, answer = (
        symbols.decode(a[index]) for a in (programs, answers, predictions)
      )
      encoder_trace = jax.tree.map(operator.itemgetter(slice(len(text))), encoder_trace)
      trace = jax.tree.map(
        lambda *arrays: np.concatenate(arrays), encoder_trace, *decoder_traces
      )
      inputs = [*text, *(f"outputs {digit}" for digit in answer if decoder_traces)]
      visualized.append(
        TraceExample(
          f"{text} is {target}, and the model predicts {answer}", inputs, trace
        )
      )
    return Visualizations(visualized)

  def evaluate(self, params: PyTree, split: str, evaluator: Evaluator) -> Metrics:
    loss: Any = self._splits.sum_losses(params, split, evaluator)
    metrics = {name: mean.value for name, mean in loss.metrics.items()}
    examples = int(loss.metrics["answer_accuracy"].count)
    return metrics | {"loss": loss.total / loss.count, "examples": examples}

  def sample(self, params: PyTree, *, prompt: str = "", seed: int = 0) -> Iterator[str]:
    """Returns the prediction and the target, for `prompt` or a program from `seed`."""
    check_number("seed", seed, 0, 2**32)
    text = "".join(prompt.split())
    if not prompt:
      text = symbols.decode(
        self.programs.sample_example(jax.random.key(seed)).program.tolist()
      )
    target = evaluate_program(self.programs.task, text, self.programs.extra_digits)
    # Enough steps for any answer, even if the program is longer than in training.
    steps = dataclasses.replace(self.programs, length=len(text)).answer_size
    logits = self.apply_model(params, symbols.encode(text)[None], steps)
    answer = symbols.decode(np.argmax(logits[0], -1))
    verdict = "right" if answer == target else "wrong"
    return iter([f"program: {text}\nmodel:   {answer} ({verdict})\ntrue:    {target}"])

  def _score_examples(
    self, params: PyTree, keys: jax.Array, valid_mask: jax.Array
  ) -> Loss:
    programs, answers = jax.vmap(self.programs.sample_example)(keys)
    return _compute_loss(self.predict(params, programs), answers, valid_mask)

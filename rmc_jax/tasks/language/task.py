"""Training, evaluating and sampling a language model."""

import functools
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rmc_jax.config.limits import MAX_SEQUENCE_LENGTH
from rmc_jax.data import Corpus, Tokenizer, Vocabulary
from rmc_jax.data.decoding import require_words
from rmc_jax.data.files import expand_archives, require_existing_path
from rmc_jax.data.reading import read_text
from rmc_jax.data.selection import list_input_files, select_text_files
from rmc_jax.data.vocabulary import END
from rmc_jax.errors import UsageError
from rmc_jax.runs.visualizations import TraceExample, Visualizations
from rmc_jax.tasks.base import CellTask
from rmc_jax.tasks.cores import get_compute_dtype, make_core, trace_core, trace_examples
from rmc_jax.tasks.language import analysis
from rmc_jax.tasks.language.model import Model
from rmc_jax.tasks.language.sampled_softmax import (
  compute_inclusion_probabilities,
  compute_sampled_cross_entropies,
)
from rmc_jax.tasks.language.sampling import sample_tokens
from rmc_jax.tasks.language.scoring import Scorer
from rmc_jax.tasks.language.softmax import sum_cross_entropies
from rmc_jax.tasks.language.windows import Windows, get_training_windows
from rmc_jax.train.protocols import AxisLabels
from rmc_jax.train.task import Evaluator, Loss, Stream, Traced
from rmc_jax.typing import Metrics, PyTree
from rmc_jax.validation import check_choice, check_number, check_size

logger = logging.getLogger(__name__)


class LanguageModelling(CellTask):
  """Next-token prediction on a corpus.

  Args:
    config: from `language_config`.
    read_corpus: called once, when the text is first needed.
    vocabulary: a trained run's. With it, only evaluating a split reads the corpus.
  """

  name = "language_modelling"
  score = "perplexity"

  def __init__(
    self,
    config: ConfigDict,
    read_corpus: Callable[[], Corpus],
    vocabulary: Vocabulary | None = None,
  ) -> None:
    data, model = config.data, config.model
    for name in ("window", "eval_streams"):
      check_size(f"data.{name}", data[name])
    for name in ("embedding_size", "softmax_chunk"):
      check_size(f"model.{name}", model[name])
    for name in ("input_dropout", "output_dropout"):
      check_number(f"model.{name}", model[name], 0, 1)
    check_size("data.eval_tokens", data.eval_tokens, 0)
    check_size("model.softmax_words", model.softmax_words, 0)
    check_choice("data.pipeline_version", data.pipeline_version, (1, 2))
    core = make_core(model)
    self.tokenizer = Tokenizer(
      data.tokens, data.lowercase, split_unspaced=data.pipeline_version > 1
    )
    self._text_column = data.get("text_column", "text")
    self._encoding, self._eval_tokens = data.get("encoding", "utf-8"), data.eval_tokens
    self._source = data.path or "the corpus"
    self._window, self._streams = data.window, data.eval_streams
    self._chunk_size, self._dtype = model.softmax_chunk, get_compute_dtype(model)
    self._corpus = functools.cache(read_corpus)
    self.vocabulary = vocabulary or self._corpus().vocabulary
    self.symbol_count = len(self.vocabulary)
    self._probabilities = None
    if 0 < model.softmax_words < len(self.vocabulary):
      self._probabilities = compute_inclusion_probabilities(
        self.vocabulary.counts, model.softmax_words
      )
    self.model = Model(
      core,
      len(self.vocabulary),
      model.embedding_size,
      model.input_dropout,
      model.output_dropout,
    )
    self._scorer = Scorer(
      self.model, self.vocabulary.end, self._chunk_size, self._dtype
    )

  def init(self, key: jax.Array, batch_size: int) -> tuple[PyTree, Stream]:
    carry = self.model.first_carry(batch_size)
    params = self.model.init(key, carry[:1], jnp.zeros((1, 1), jnp.int32))["params"]
    # The output bias starts at the log unigram frequencies.
    frequencies = np.log1p(self.vocabulary.counts)
    params["bias"] += frequencies - frequencies.mean()
    return params, Stream(per_example=carry)

  def feed(self, step: int, examples: range, batch_size: int) -> PyTree:
    tokens = self._corpus().tokens["train"]
    if len(tokens) < batch_size * self._window:
      raise UsageError(
        f"{self._source} is too short: it has {len(tokens)} training tokens, and one "
        f"batch requires batch_size * data.window = {batch_size * self._window}"
      )
    # All rows share the sampling offset, so sharding the batch changes nothing.
    offsets = np.full(len(examples), np.random.default_rng(step).random(), np.float32)
    return get_training_windows(
      tokens, step, examples, batch_size, self._window
    ), offsets

  def next_batch(
    self, params: PyTree, stream: Stream, keys: jax.Array, fed: PyTree
  ) -> tuple[jax.Array, Windows, jax.Array]:
    return stream.per_example, *fed

  def loss(self, params: PyTree, batch: PyTree, keys: jax.Array | None = None) -> Loss:
    carry, (inputs, targets, loss_mask, resets), offsets = batch
    carry, hidden = self.apply_model(params, carry, inputs, resets, keys)
    softmax = hidden, params["embedding"], params["bias"], targets
    if self._probabilities is None:
      total = sum_cross_entropies(
        *softmax, loss_mask, chunk_size=self._chunk_size, dtype=self._dtype
      )
    else:
      total = compute_sampled_cross_entropies(
        *softmax,
        probabilities=self._probabilities,
        offset=offsets[0],
        dtype=self._dtype,
      ).sum(where=loss_mask)
    return Loss(total, loss_mask.sum(), per_example=carry)

  def advance(self, stream: Stream, batch: PyTree, loss: Loss) -> Stream:
    return Stream(per_example=loss.per_example)

  def evaluate(
    self,
    params: PyTree,
    split: str,
    evaluator: Evaluator,
    *,
    text: str | None = None,
    by_frequency: Sequence[int] = (),
    by_context: Sequence[int] = (),
  ) -> Metrics:
    """Returns perplexity with the full softmax, and the requested analysis tables.

    Args:
      params: the parameters.
      split: "train", "valid" or "test".
      evaluator: runs the batches.
      text: a file to score in place of the split. It needs no corpus.
      by_frequency: the training counts that separate the frequency buckets.
      by_context: context lengths: the numbers of tokens between state resets.
    """
    analysis.check_increasing("by_frequency", by_frequency, 2**62)
    analysis.check_increasing("by_context", by_context, MAX_SEQUENCE_LENGTH)
    tokens = self._get_split(split) if text is None else self._encode_file(text)
    score = functools.partial(
      self._scorer.compute_losses_by_word, params, tokens, evaluator
    )
    loss_sums, target_counts = score(self._streams)
    metrics = {
      "loss": loss_sums.sum() / len(tokens),
      "tokens": int(target_counts.sum()),
    }
    metrics["unknown_share"] = target_counts[self.vocabulary.unknown] / len(tokens)
    if by_frequency:
      metrics["by_frequency"] = analysis.tabulate_by_frequency(
        loss_sums, target_counts, self.vocabulary.counts, by_frequency
      )
    if by_context:
      metrics["by_context"] = analysis.tabulate_by_context(
        lambda n: score(self._streams if n else 1, n)[0].sum() / len(tokens), by_context
      )
    return self.summarize(metrics, None)

  def sample(
    self,
    params: PyTree,
    *,
    prompt: str = "",
    length: int = 200,
    temperature: float = 1.0,
    top_k: int = 0,
    seed: int = 0,
  ) -> Iterator[str]:
    """Yields the prompt and the text of `length` sampled tokens, never `<unk>`.

    Args:
      params: the parameters.
      prompt: the start of a line. Its unknown words are listed in a warning.
      length: the number of tokens to sample.
      temperature: divides the logits; 0 is greedy decoding.
      top_k: samples from only this many most probable tokens; 0 is no limit.
      seed: the same seed gives the same text.
    """
    check_size("length", length, 0, MAX_SEQUENCE_LENGTH)
    for name, value in {"top_k": top_k, "seed": seed}.items():
      check_size(name, value, 0)
    check_number("seed", seed, 0, 2**32)
    check_number("temperature", temperature, 0)
    vocabulary = self.vocabulary
    words = self.tokenizer.split(prompt.replace("\r\n", "\n"))
    if unknown := [word for word in dict.fromkeys(words) if word not in vocabulary]:
      logger.warning("Not in the vocabulary, so read as <unk>: %s", " ".join(unknown))
    tokens = sample_tokens(
      self.model,
      params,
      vocabulary.encode([END, *words]),
      excluded_token=vocabulary.unknown,
      temperature=float(temperature),
      top_k=top_k,
      seed=seed,
    )
    sampled_words = (
      vocabulary.words[token] for token in itertools.islice(tokens, length)
    )
    return itertools.chain([prompt], self.tokenizer.join(sampled_words, prompt))

  def summarize(self, means: Metrics, shared: PyTree) -> Metrics:
    return {"perplexity": analysis.compute_perplexity(means["loss"])} | means

  def trace(self, params: PyTree, batch: PyTree) -> list[Traced]:
    carry, windows, _ = batch
    return trace_core(self.apply_model, params, carry, windows.inputs, windows.resets)

  def describe_data(self) -> Metrics:
    return dict(self._corpus().facts)

  def files(self) -> Mapping[str, str]:
    return self.vocabulary.files()

  def get_axis_labels(self, workdir: epath.Path | None) -> Mapping[str, AxisLabels]:
    vocabulary = Vocabulary.read(workdir) if workdir else self.vocabulary
    return dict.fromkeys(("embedding", "bias"), AxisLabels(0, vocabulary.words))

  def compute_logits(self, params: PyTree, state: jax.Array, inputs: PyTree) -> Any:
    """Returns the last state, and next-token logits [batch, T, V] for token IDs."""
    state, hidden = self.apply_model(params, state, inputs)
    return state, hidden @ params["embedding"].T + params["bias"]

  def input_shape(self) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((self._window,), jnp.int32)

  def show(self, params: PyTree) -> Visualizations:
    """Returns traces of three passages of the validation text."""
    tokens = self._get_split("valid")
    starts = [len(tokens) * n // 3 for n in range(3)]
    inputs = tokens[np.add.outer(starts, range(min(40, len(tokens)))) % len(tokens)]
    texts = [[self.vocabulary.words[token] for token in row] for row in inputs]
    return Visualizations(
      [
        TraceExample(f"Validation text from token {start:,}", words, trace)
        for traces in trace_examples(self.predict, params, inputs)
        for start, words, trace in zip(starts, texts, traces, strict=True)
      ]
    )

  def _get_split(self, split: str) -> np.ndarray:
    tokens = self._corpus().tokens
    check_choice("split", split, tokens)
    return tokens[split][: self._eval_tokens or None]

  def _encode_file(self, path: str) -> np.ndarray:
    root = require_existing_path(path, "text")
    with tempfile.TemporaryDirectory() as temporary_directory:
      files = expand_archives(list_input_files(root), Path(temporary_directory))
      text_files, _ = select_text_files(list(files), root)
      chunks = itertools.chain.from_iterable(
        read_text(file, self._encoding, self._text_column) for file in text_files
      )
      word_lists = map(self.tokenizer.split, require_words(chunks, root))
      return self.vocabulary.encode(itertools.chain.from_iterable(word_lists))

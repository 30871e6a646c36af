import collections
import io
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rmc_jax as rmc
from experiments.configs import lm_text, lm_wikitext103
from rmc_jax.__main__ import main
from rmc_jax.data import Vocabulary
from rmc_jax.errors import UsageError
from rmc_jax.tasks import LanguageModelling, WikiText
from rmc_jax.tasks.language.sampled_softmax import (
  compute_inclusion_probabilities,
  compute_sampled_cross_entropies,
  sample_words,
)
from rmc_jax.tasks.language.softmax import compute_cross_entropies, sum_cross_entropies
from rmc_jax.tasks.language.windows import (
  get_training_windows,
  iterate_evaluation_windows,
)
from rmc_jax.train.dry_run import dry_run
from rmc_jax.train.sharding import ShardingStrategy
from rmc_jax.train.update import Updater
from tests.data.corpora import book, create_zip, write
from tests.reference import assert_close, normal
from tests.tasks.tiny import SPLITS, language_config, language_task


@pytest.mark.parametrize("chunk_size", [1, 4, 100])
def test_chunked_cross_entropy_matches_optax(float64, chunk_size):
  targets = np.random.default_rng(0).integers(11, size=(2, 7))

  def chunked(hidden, embedding, bias, weights):
    return sum_cross_entropies(
      hidden, embedding, bias, targets, weights, chunk_size=chunk_size
    )

  def reference(hidden, embedding, bias, weights):
    logits = hidden @ embedding.T + bias
    return jnp.sum(
      optax.softmax_cross_entropy_with_integer_labels(logits, targets) * weights
    )

  # Logits of about a thousand, which overflow an unshifted exponential.
  arguments = normal(2, 7, 5), normal(11, 5, seed=2), 1000 + normal(11), normal(2, 7)
  a, b = (
    jax.jit(jax.value_and_grad(f, range(4)))(*arguments) for f in (chunked, reference)
  )
  assert_close(a, b, 1e-9)
  assert_close(chunked(*arguments), b[0], 1e-9)
  per_token = compute_cross_entropies(*arguments[:3], targets, chunk_size=chunk_size)
  assert_close((per_token * arguments[3]).sum(), b[0], 1e-9)


def test_chunked_cross_entropy_never_materializes_all_logits():
  def loss(hidden, embedding):
    zeros, ones = jnp.zeros(5003), jnp.ones(1009, int)
    return sum_cross_entropies(hidden, embedding, zeros, ones, ones, chunk_size=50)

  def list_sizes(jaxpr):
    for equation in jaxpr.eqns:
      yield from (variable.aval.size for variable in equation.outvars)
      for inner in jax.extend.core.jaxprs_in_params(equation.params):
        yield from list_sizes(inner)

  traced = jax.make_jaxpr(jax.grad(loss, (0, 1)))(
    jnp.ones((1009, 3)), jnp.ones((5003, 3))
  )
  assert 40 * 5003 < max(list_sizes(traced.jaxpr)) <= 50 * 5003


OFFSETS = (np.arange(2000) + 0.5) / 2000


@given(st.lists(st.integers(0, 10**9), min_size=2, max_size=40), st.data())
def test_inclusion_probabilities_sum_to_sample_size_and_follow_counts(counts, data):
  size = data.draw(st.integers(1, len(counts) - 1))
  probabilities = compute_inclusion_probabilities(np.array(counts), size)
  assert probabilities.sum() == pytest.approx(size)
  assert probabilities.min() > 0 and probabilities.max() <= 1
  assert (np.diff(probabilities[np.argsort(counts)]) >= 0).all()


def test_sample_words_matches_probabilities_without_replacement():
  probabilities = compute_inclusion_probabilities(
    np.array([0, 900, 3, 40, 0, 7, 5000, 1]), 4
  )
  samples = np.array(
    jax.vmap(lambda offset: sample_words(probabilities, offset))(OFFSETS)
  )
  assert samples.shape[1] == 4 and (np.diff(samples) > 0).all()
  np.testing.assert_allclose(
    np.bincount(samples.ravel()) / 2000, probabilities, atol=1e-3
  )


def test_sampled_softmax_normalizer_is_unbiased(float64):
  arrays = normal(2, 7, 5), normal(11, 5, seed=2), 1000 + normal(11)
  hidden, embedding, bias = jax.device_put(arrays)
  targets = np.arange(14).reshape(2, 7) % 11
  probabilities = compute_inclusion_probabilities(np.arange(11) ** 2, 5)
  sampled = jax.vmap(
    lambda offset: compute_sampled_cross_entropies(
      hidden, embedding, bias, targets, probabilities=probabilities, offset=offset
    )
  )(OFFSETS)
  logits = hidden @ embedding.T + bias
  exact = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
  assert sampled.std(0).min() > 0
  np.testing.assert_allclose(np.exp(sampled).mean(0), np.exp(exact), rtol=0.02)


@given(st.integers(1, 60), *[st.integers(1, 9), st.integers(0, 7)] * 2)
def test_evaluation_windows_score_each_token_once(
  size, streams, extra, length, context
):
  rows = streams + extra
  windows = iterate_evaluation_windows(
    np.arange(size), -1, streams, rows, length, context
  )
  inputs, targets, loss_mask, resets = (
    np.hstack(parts) for parts in zip(*windows, strict=True)
  )
  assert targets[loss_mask].tolist() == list(range(size))
  assert inputs[loss_mask].tolist() == list(range(-1, size - 1))
  if context:
    assert targets[loss_mask & resets].tolist() == list(range(0, size, context))
    assert resets[loss_mask[:, 0], 0].all()


@given(st.integers(2, 90), st.integers(1, 9), st.integers(1, 9))
def test_training_windows_are_contiguous_and_cover_the_text(size, batch, length):
  steps = size // (batch * length) + 1
  windows = [
    get_training_windows(np.arange(size), step, range(batch), batch, length)
    for step in range(steps)
  ]
  inputs, targets, _, resets = (
    np.hstack(parts) for parts in zip(*windows, strict=True)
  )
  assert set(targets.ravel()) == set(range(size))
  np.testing.assert_array_equal(inputs[:, 1:], targets[:, :-1])
  assert resets[:, 0].all()
  last_row = get_training_windows(
    np.arange(size), 0, range(batch - 1, batch), batch, length
  )
  np.testing.assert_array_equal(last_row.targets, windows[0].targets[-1:])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
  """A run on a text in which per_token line repeats its first word."""
  directory = tmp_path_factory.mktemp("language")
  (directory / "text").mkdir()
  for split, lines in SPLITS.items():
    (directory / "text" / f"wiki.{split}.tokens").write_text("".join(lines))
  config = language_config(
    num_steps=300,
    log_every=100,
    checkpoint_every=300,
    data__path=str(directory / "text"),
  )
  config.data.update(window=7, eval_streams=1)
  config.optimizer.decay_steps = 300
  return directory, rmc.train.run(WikiText(config), config, directory / "run")


def test_training_carries_the_state_between_windows():
  task, config = language_task(
    batch_size=4,
    optimizer__learning_rate=0.0,
    model__input_dropout=0.0,
    model__output_dropout=0.0,
  )
  updater = Updater(task, config, ShardingStrategy.on_all_devices(None))
  state, _ = updater.dispatch(
    updater.init(), updater.get_host_data(0, 3), updater.seed, 3
  )
  inputs = np.hstack([task.feed(step, range(4), 4)[0].inputs for step in range(3)])
  carry, _ = task.model.apply(
    {"params": state.params}, task.model.first_carry(4), inputs
  )
  assert_close(state.stream.per_example, carry, 1e-5)


def test_language_model_learns_to_recall(trained):
  _, result = trained
  # One token in six is uniform over 8 words. Without memory two are: perplexity 2.
  assert 8 ** (1 / 6) * 0.97 < result["perplexity"] < 1.75
  assert result["tokens"] == 91 * 6


@pytest.fixture(scope="module")
def model(trained):
  return rmc.load(trained[0] / "run")


def get_words(split):
  return "".join(SPLITS[split]).replace("\n", " <eos> ").split()


def compute_reference_losses(model, context):
  """Each test token's loss, with the state reset every `context` tokens."""
  tokens = model.task.vocabulary.encode(["<eos>", *get_words("test")])
  logits = model.predict(tokens[:-1].reshape(-1, context)).reshape(len(tokens) - 1, -1)
  return np.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, tokens[1:]))


def test_evaluate_matches_full_context_perplexity(trained, model):
  expected = np.exp(compute_reference_losses(model, 91 * 6).mean())
  assert trained[1]["perplexity"] == pytest.approx(expected, rel=1e-5)


def test_evaluate_command_analyses_match_reference_and_appear_in_report(
  trained, model, capsys
):
  run = trained[0] / "run"
  main(f"evaluate {run} --by_frequency 150 600 --by_context 2 7".split())
  printed = json.loads(capsys.readouterr().out)
  losses, counts = (
    compute_reference_losses(model, 91 * 6),
    collections.Counter(get_words("train")),
  )
  counts = np.array([counts[word] for word in get_words("test")])
  assert printed["by_frequency"] == [
    {
      "training count": name,
      "tokens": group.sum(),
      "perplexity": pytest.approx(np.exp(losses[group].mean()), rel=1e-4),
    }
    for name, group in {"150-600": counts >= 150, "0-149": counts < 150}.items()
  ]
  for row in printed["by_context"]:
    expected = np.exp(compute_reference_losses(model, row["context"]).mean())
    assert row["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert row["above one unbroken pass"] == pytest.approx(
      expected - np.exp(losses.mean()), rel=1e-3
    )
  assert [row["context"] for row in printed["by_context"]] == [2, 7]
  report = (run / "report.html").read_text("utf-8")
  assert "Perplexity by context: test" in report
  assert "<td>150-600" in report


def test_evaluate_scores_a_text_file(trained, model, tmp_path):
  file = tmp_path / "my text.txt"
  file.write_bytes("".join(SPLITS["test"]).replace("\n", "\r\n").encode("utf-8-sig"))
  assert model.evaluate(text=file)["loss"] == pytest.approx(trained[1]["loss"])
  file.write_text("a new word")
  assert model.evaluate(text=file)["unknown_share"] == 0.5


@pytest.mark.parametrize(
  ("name", "content"),
  [
    ("cp1252.txt", "café é\n".encode("cp1252")),
    ("utf8.txt", "café é\n"),
    ("utf16.txt", "café é\n".encode("utf-16")),
    ("book.txt", book(1, "café é")),
    ("table.zip", create_zip({"a.csv": "text\ncafé é\n"})),
  ],
  ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_evaluate_reads_text_of_any_format_on_a_cp1252_run(tmp_path, name, content):
  config = lm_text.get_config("smoke")
  config.data.encoding = "cp1252"
  vocabulary = Vocabulary(["<eos>", "<unk>", "café", "é"], range(4))
  task = LanguageModelling(config, pytest.fail, vocabulary)
  assert task._encode_file(write(tmp_path, {name: content}) / name).tolist() == [
    2,
    3,
    0,
  ]


def test_sample_command_prints_on_an_ascii_terminal(trained, monkeypatch):
  monkeypatch.setattr("sys.stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii"))
  main(["sample", str(trained[0] / "run"), "--prompt=é x", "--temperature=0"])
  assert output.getvalue().startswith(b"? x ")


def sample_text(model, **options):
  return "".join(model.sample(**options))


def test_greedy_sample_matches_predict_argmax(model):
  prompt = "".join(SPLITS["valid"][:7]) + "c x"  # Longer than one call takes.
  text = sample_text(model, prompt=prompt, length=40, temperature=0)
  assert text.startswith(prompt + " y z")
  assert text == sample_text(model, prompt=prompt, length=40, top_k=1, seed=5)
  tokens = model.task.vocabulary.encode(model.task.tokenizer.split("\n" + text))
  assert len(tokens) == 1 + 7 * 6 + 2 + 40
  expected = model.predict(tokens[None, :-1])[0].argmax(-1)
  np.testing.assert_array_equal(tokens[-40:], expected[-40:])


@pytest.mark.parametrize(("temperature", "top_k"), [(1, 0), (4, 0), (4, 9)])
def test_sample_matches_model_distribution(model, temperature, top_k):
  vocabulary = model.task.vocabulary
  logits = np.array(model.predict([[vocabulary.end]])[0, 0]) / temperature
  logits[vocabulary.unknown] = -np.inf
  logits[np.argsort(-logits)[top_k or 99 :]] = -np.inf
  options = {"length": 1, "temperature": temperature, "top_k": top_k}
  samples = (
    sample_text(model, seed=seed, **options).strip() or "<eos>" for seed in range(600)
  )
  frequencies = np.bincount(vocabulary.encode(samples), minlength=13) / 600
  np.testing.assert_allclose(frequencies, jax.nn.softmax(logits), atol=0.045)
  assert not frequencies[logits == -np.inf].any()


def test_sample_command_is_seeded_and_lists_unknown_words(trained, capsys, messages):
  def run(*flags):
    main(["sample", str(trained[0] / "run"), "--prompt", "a zebra y gnu", *flags])
    return capsys.readouterr().out

  assert run() == run("--seed=0") != run("--seed=1")
  assert messages[0].endswith("read as <unk>: zebra gnu")
  with pytest.raises(SystemExit):
    run("--temperature=-1")
  assert "temperature must be" in capsys.readouterr().err


def test_run_rejects_corpus_shorter_than_a_batch(trained, tmp_path):
  config = language_config(data__path=str(trained[0] / "text"), data__window=200)
  with pytest.raises(UsageError, match=r"text is too short: it has 3600 .* = 6400"):
    rmc.train.run(WikiText(config), config, tmp_path / "run")
  assert not (tmp_path / "run").exists()


def test_perplexity_does_not_depend_on_the_batch_size(trained, tmp_path):
  def evaluate_untrained(batch_size):
    path = str(trained[0] / "text")
    config = language_config(num_steps=0, batch_size=batch_size, data__path=path)
    return rmc.train.run(WikiText(config), config, tmp_path / str(batch_size))

  a, b = evaluate_untrained(4), evaluate_untrained(28)
  assert (a["perplexity"], a["tokens"]) == (b["perplexity"], b["tokens"])


def test_load_needs_no_corpus_and_evaluates_a_moved_one(trained, tmp_path, capsys):
  directory, result = trained
  moved = shutil.move(directory / "text", tmp_path / "moved")
  try:
    assert rmc.load(directory / "run").predict([[0, 1]]).shape == (1, 2, 13)
    main(["evaluate", str(directory / "run"), "--data_path", str(moved)])
    printed = json.loads(capsys.readouterr().out)
    assert printed["perplexity"] == pytest.approx(result["perplexity"], rel=1e-6)
    other = shutil.copytree(moved, tmp_path / "other")
    (other / "wiki.train.tokens").write_text("other words\n")
    with pytest.raises(UsageError, match="not the data of the run"):
      rmc.load(directory / "run", data_path=str(other)).evaluate()
  finally:
    shutil.move(moved, directory / "text")


def test_paper_preset_has_expected_parameter_count_and_lowers_for_tpu():
  config = lm_wikitext103.get_config("paper")
  config.data.random_words = 267_735
  config.sharding.shard_params = True
  assert "parameters: 214,966,067" in dry_run(WikiText(config), config, 64, "tpu")

import collections
import re

import jax
import numpy as np
import pytest

import rmc_jax as rmc
from experiments.configs.learning_to_execute import get_config
from rmc_jax.__main__ import main
from rmc_jax.config.sources import resolve_config
from rmc_jax.errors import UsageError
from rmc_jax.tasks import LearningToExecute
from rmc_jax.tasks.execute import Programs, symbols
from rmc_jax.tasks.execute.interpreter import evaluate_program
from rmc_jax.train import Stream
from tests.reference import assert_close

KEYS = jax.random.split(jax.random.key(0), 1000)


def interpret(task, text, extra_digits=1):
  """Rewrites the program as Python, which evaluates it."""
  if task in ("copy", "reverse", "double"):
    return {"copy": text, "reverse": "".join(reversed(text)), "double": text + text}[
      task
    ]
  python = re.sub(r"for\[(\d)\]x\+=", r"+\1*", text).replace("x=", "")
  python = python.replace("if", " if ").replace("else", " else ")
  length = max(map(len, re.findall(r"\d+", text)))
  return str(eval(python) % 10 ** (length + extra_digits))


def decode_examples(examples):
  return [tuple(map(symbols.decode, pair)) for pair in zip(*examples, strict=True)]


def sample_examples(programs, *difficulty):
  sample_batch = jax.vmap(programs.sample_example, (0, *[None] * len(difficulty)))
  return jax.device_get(jax.jit(sample_batch)(KEYS, *difficulty))


@pytest.mark.parametrize(
  ("text", "answer"),
  [
    ("(417+265)+908", "1590"),
    ("x=(52if17<40else93)for[3]x+=81", "295"),
    ("(23-71)*64", "928"),
    ("(86*47)if35>62else19", "19"),
    ("(x=95for[9]x+=99)+17", "3"),
    ("11if22<22else33", "33"),
  ],
)
def test_evaluate_program_matches_worked_examples(text, answer):
  assert interpret("program", text) == evaluate_program("program", text, 1) == answer


@pytest.mark.parametrize(
  ("programs", "difficulty"),
  [
    (Programs("addition", 5, 2), ()),
    (Programs("control", 1, 3), ()),
    (Programs("program", 5, 2), ()),
    (Programs("program", 25, 4), ()),  # Far beyond 64 bits.
    (Programs("program", 6, 3, extra_digits=0), (2, 2)),
    (Programs("program", 5, 2), (5, 2, 0.4)),
    (Programs("copy", 5, 2), ()),
    (Programs("reverse", 5, 1), (3, 1)),
    (Programs("double", 4, 1), ()),
  ],
  ids=str,
)
def test_sample_example_targets_match_an_independent_interpreter(programs, difficulty):
  examples = sample_examples(programs, *difficulty)
  length, nesting = difficulty[:2] or (programs.length, programs.nesting)
  assert ((examples.answer == symbols.END).sum(1) == 1).all()
  for text, answer in decode_examples(examples):
    arguments = programs.task, text, programs.extra_digits
    assert answer == interpret(*arguments) == evaluate_program(*arguments)
    literals = re.findall(r"\d+", re.sub(r"\[\d]", "", text))
    assert {(len(n), n[0] != "0") for n in literals} == {(length, True)}
    assert text.isdigit() or text.count("(") == nesting - 1
  if not difficulty:
    assert (examples.program[:, -1] != symbols.PAD).any()


def test_sample_example_operations_are_uniform():
  text = " ".join(
    text for text, _ in decode_examples(sample_examples(Programs("program", 2, 5)))
  )
  actual = collections.Counter(re.findall(r"x\+=|[-+*<>]", text))
  expected = {"+": 1000, "-": 1000, "*": 1000, "x+=": 1000, "<": 500, ">": 500}
  assert actual == pytest.approx(expected, rel=0.13)
  assert set(re.findall(r"\[(\d)]", text)) == set("123456789")
  assert set(re.findall(r"\d\d", text)) == set(map(str, range(10, 100)))


@pytest.mark.parametrize(
  ("task", "text", "message"),
  [
    ("program", "(1+2+3", r"expected \) at character 5 .* found '\+3'"),
    ("program", "1+2+3", "needs parentheses"),
    ("program", "12", "at character 3 .* found the end"),
    ("program", "x=1+2", r"expected for\[K\]"),
    ("program", "print(1)", "expected a number"),
    ("program", "(" * 5000, "at most 2000 characters"),
    ("copy", "12\u0663", "expected a digit at character 3"),
  ],
  ids=lambda text: text[:20],
)
def test_evaluate_program_rejects_malformed_text(task, text, message):
  with pytest.raises(UsageError, match=message):
    evaluate_program(task, text, 1)


def make_small_task(task="addition", **changes):
  config = get_config("smoke", task)
  config.update_from_flattened_dict(
    {k.replace("__", "."): v for k, v in changes.items()}
  )
  return LearningToExecute(config), config


@pytest.mark.parametrize(
  ("name", "stage_difficulty", "mix_fraction"),
  [
    ("baseline", (3, 2), 0),
    ("naive", (1, 2), 0),
    ("mix", None, 1),
    ("combined", (1, 2), 0.2),
  ],
)
def test_next_batch_follows_each_curriculum(name, stage_difficulty, mix_fraction):
  task, _ = make_small_task(curriculum__name=name, data__length=3, data__nesting=2)
  _, stream = jax.eval_shape(task.init, KEYS[0], 1)
  stream = Stream(stream.shared._replace(stage=3, steps=0, accuracy=0.0))
  examples, _ = jax.jit(task.next_batch)(None, stream, KEYS, None)
  actual = collections.Counter(
    (len(text.rpartition("+")[2]), text.count("+"))
    for text, _ in decode_examples(jax.device_get(examples))
  )
  for difficulty in ((length, nesting) for length in (1, 2, 3) for nesting in (1, 2)):
    expected = mix_fraction / 6 + (1 - mix_fraction) * (difficulty == stage_difficulty)
    assert actual[difficulty] / 1000 == pytest.approx(
      expected, abs=0.03 * (mix_fraction > 0)
    )


def test_next_batch_sparse_stage_has_few_nonzero_digits_and_short_loops():
  task, _ = make_small_task("control", curriculum__name="sparse", data__length=6)
  _, stream = jax.eval_shape(task.init, KEYS[0], 1)
  stream = Stream(stream.shared._replace(stage=2, steps=0, accuracy=0.0))
  examples, stage_mask = jax.device_get(
    jax.jit(task.next_batch)(None, stream, KEYS, None)
  )
  texts = [text for text, _ in decode_examples(examples)]
  assert sum(stage_mask) == pytest.approx(800 + 200 / 6, abs=40)
  text = " ".join(text for text in texts if re.search(r"\d{6}", text))
  tails = "".join(re.findall(r"\d(\d{5})", text))
  assert 1 - tails.count("0") / len(tails) == pytest.approx(0.47, abs=0.03)
  counts = collections.Counter(re.findall(r"\[(\d)]", text))
  assert counts["1"] + counts["2"] + counts["3"] > 0.95 * counts.total()
  assert counts.total() / text.count("if") == pytest.approx(2, abs=0.35)


@pytest.mark.parametrize("core", ["rmc", "lstm", "entnet", "dnc"])
def test_predict_ignores_padding(core):
  task, _ = make_small_task(model__core=core)
  params, _ = jax.jit(task.init, static_argnums=1)(KEYS[0], 1)
  texts = "12+34", "1+2"
  padded = jax.jit(task.predict)(
    params, np.array([symbols.encode(t, 9) for t in texts])
  )
  unpadded = jax.jit(task.predict)(params, symbols.encode(texts[1])[None])
  assert_close(padded[1], unpadded[0], 1e-5)
  assert not np.allclose(padded[0], padded[1])


def test_decoder_is_autoregressive_except_with_teacher_forcing():
  task, _ = make_small_task(model__decoder_input="teacher")
  params, _ = jax.jit(task.init, static_argnums=1)(KEYS[0], 1)
  programs = symbols.encode("12+34")[None]
  autoregressive_logits = task.predict(params, programs)
  apply_teacher_forcing = jax.jit(
    lambda answers: task.model.apply({"params": params}, programs, 4, answers)
  )
  assert_close(
    apply_teacher_forcing(autoregressive_logits.argmax(-1)), autoregressive_logits, 1e-5
  )
  other = apply_teacher_forcing((autoregressive_logits.argmax(-1) + 1) % 10)
  assert_close(other[:, 0], autoregressive_logits[:, 0], 1e-5)
  assert not np.allclose(other[:, 1], autoregressive_logits[:, 1], atol=1e-4)


@pytest.mark.slow
def test_learning_to_execute_learns_and_its_metrics_match_predictions(tmp_path, capsys):
  _, config = make_small_task("reverse", num_steps=120, batch_size=32)
  config.data.update(valid_examples=300, test_examples=300)
  config.curriculum.name, config.optimizer.warmup_steps = "baseline", 10
  task = LearningToExecute(config)
  result = rmc.train.run(task, config, tmp_path)
  keys = jax.vmap(jax.random.fold_in, (None, 0))(
    jax.random.key(2**32 - 2), np.arange(300)
  )
  programs, answers = jax.vmap(task.programs.sample_example)(keys)
  is_correct = rmc.load(tmp_path).predict(programs).argmax(-1) == answers
  assert result["accuracy"] == pytest.approx(is_correct[:, :2].mean())
  assert result["answer_accuracy"] == pytest.approx(is_correct.all(1).mean())
  assert result["accuracy"] > 0.5
  main(["sample", str(tmp_path), "--prompt", " 40"])
  assert re.fullmatch(
    r"program: 40\nmodel: +(04 \(right\)|\d* \(wrong\))\ntrue: +04\n",
    capsys.readouterr().out,
  )
  with pytest.raises(SystemExit):
    main(["sample", str(tmp_path), "--prompt=4", "--top_k=3"])
  assert "top_k" in capsys.readouterr().err


def test_resolve_config_selects_preset_by_task_and_applies_other_flags():
  flags = ["--config.num_steps=80000", "--config.task=copy"]
  config, name = resolve_config("laptop", flags, get_config)
  expected = get_config("laptop", "copy")
  assert config.optimizer == expected.optimizer != get_config().optimizer
  assert config.num_steps == 80_000
  assert name != resolve_config("laptop", flags[1:], get_config)[1]


@pytest.mark.slow
@pytest.mark.parametrize("core", ["rmc", "lstm", "entnet", "dnc"])
def test_paper_preset_trains_for_one_step(tmp_path, core):
  config = get_config("paper", "program")
  config.update(num_steps=1, batch_size=4)
  config.data.update(valid_examples=4, test_examples=4)
  config.model.core = core
  result = rmc.train.run(LearningToExecute(config), config, tmp_path)
  assert result["loss"] == pytest.approx(np.log(symbols.COUNT), abs=0.5)

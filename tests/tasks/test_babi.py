"""bAbI's files, windows and model, on stories that the tests generate."""

import collections
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

import rmc_jax as rmc
from experiments.configs.babi import get_config
from rmc_jax.commands.pages import PRETRAINED
from rmc_jax.errors import UsageError
from rmc_jax.runs.directory import RunDir
from rmc_jax.tasks.babi import Babi
from rmc_jax.tasks.babi.dataset import NO_QUESTION, START, Dataset
from rmc_jax.tasks.babi.files import Line, read_splits
from rmc_jax.train.evaluation import ShardedEvaluator
from rmc_jax.train.sharding import ShardingStrategy
from tests.tasks.babi_files import write_babi_files


@pytest.fixture
def directory(tmp_path):
  return write_babi_files(tmp_path / "tasks" / "en-10k")


def make_task(path):
  config = get_config("smoke")
  config.data.update(path=str(path), tasks=())
  config.model.rmc.update(mem_slots=2, num_heads=2, head_size=4, key_size=2)
  return Babi(config)


def test_read_splits_holds_out_the_last_tenth(directory):
  splits = read_splits(str(directory), ())
  counts = {name: [*map(len, tasks.values())] for name, tasks in splits.items()}
  assert counts == {"train": [18, 18], "valid": [2, 2], "test": [7, 7]}
  last_row = (directory / "qa2_name_train.txt").read_text().splitlines()[-1]
  text, answer, _ = last_row.partition(" ")[2].split("\t")
  assert splits["valid"][2][-1][-1] == Line(text.strip(), answer)


@pytest.mark.parametrize("archive_format", ["gztar", "xztar", "zip"])
def test_read_splits_takes_en_10k_from_an_archive(directory, archive_format):
  write_babi_files(directory.with_name("en"), seed=1)
  archive = shutil.make_archive(
    str(directory.parents[1] / "babi"), archive_format, directory.parent
  )
  assert read_splits(archive, ()) == read_splits(str(directory), ())


def test_read_splits_ignores_supporting_facts_and_windows_line_ends(directory):
  expected = read_splits(str(directory), ())
  for file in directory.iterdir():
    text = file.read_text().replace("\t1\n", "\t9 9\n").replace("\n", "\r\n")
    text = text.replace(" ", "\N{NO-BREAK SPACE}", 9)
    file.write_bytes(text.encode("utf-8-sig") + b"\r\n")
  assert read_splits(str(directory), ()) == expected


def test_read_splits_names_the_cause_of_bad_input(directory):
  with pytest.raises(UsageError, match=r"data\.path is required"):
    read_splits("", ())
  with pytest.raises(UsageError, match="no train file of task 3"):
    read_splits(str(directory), (3,))
  file = directory / "qa1_name_test.txt"
  with pytest.raises(UsageError, match="not a directory or an intact tar or zip"):
    read_splits(str(file), ())
  file.write_text("1 Mary went to the garden.\n2 Where is Mary? garden 1\n")
  with pytest.raises(UsageError, match=r"qa1_name_test\.txt, line 2: expected"):
    read_splits(str(directory), ())
  write_babi_files(directory.rename(directory.with_name("hn")).with_name("en"))
  with pytest.raises(UsageError, match="several bAbI sets; name one of en, hn"):
    read_splits(str(directory.parent), ())


def test_sample_window_yields_complete_training_stories(directory):
  stories = read_splits(str(directory), ())["train"]
  vocabulary = make_task(directory).vocabulary
  dataset = Dataset(stories, vocabulary)
  sample_window = jax.jit(dataset.sample_window, static_argnums=3)
  index, windows = jnp.int32(START), []
  for key in jax.random.split(jax.random.key(0), 200):
    index, window = sample_window(key, index, jnp.log(jnp.array([3.0, 1.0])), 7)
    windows.append(window)
  tokens, _, task_indices, resets = map(np.concatenate, zip(*windows, strict=True))
  known = {
    vocabulary.encode_lines(line.text for line in story).tobytes()
    for task_stories in stories.values()
    for story in task_stories
  }
  empty, *complete, _ = np.split(tokens, np.flatnonzero(resets))
  assert not len(empty)
  assert {story.tobytes() for story in complete} <= known
  assert task_indices[resets].mean() == pytest.approx(0.25, abs=0.07)


def test_iterate_windows_has_each_question_once(directory):
  stories = read_splits(str(directory), ())["test"]
  dataset = Dataset(stories, make_task(directory).vocabulary)
  for row_count in (1, 3, 50):
    windows = dataset.iterate_windows(row_count, 4)
    assert sum((window.answers != NO_QUESTION).sum() for window in windows) == 14


def test_evaluate_matches_predicting_each_story_alone(directory):
  task = make_task(directory)
  params, vocabulary = jax.jit(task.init_params)(jax.random.key(0)), task.vocabulary
  params["readout"]["logits"]["kernel"] *= 10
  predict, errors, losses = jax.jit(task.predict), collections.Counter(), []
  for number, stories in read_splits(str(directory), ())["test"].items():
    for story in stories:
      tokens = vocabulary.encode_lines(line.text for line in story)
      logits = predict(params, np.pad(tokens, ((0, 8 - len(story)), (0, 0)))[None])
      logits = logits[0, len(story) - 1]
      answer = vocabulary.answers.index(story[-1].answer)
      errors[number] += int(logits.argmax() != answer) / len(stories)
      losses.append(-jax.nn.log_softmax(logits)[answer])
  result = task.evaluate(
    params, "test", ShardedEvaluator(ShardingStrategy.on_all_devices(None))
  )
  assert result["error_by_task"] == pytest.approx([errors[1], errors[2]])
  assert result["loss"] == pytest.approx(np.mean(losses), rel=1e-4)


def test_get_axis_labels_labels_every_word_and_answer(directory):
  task = make_task(directory)
  params, _ = jax.eval_shape(lambda: task.init(jax.random.key(0), 1))
  shapes = traverse_util.flatten_dict(params, sep="/")
  axis_labels = task.get_axis_labels(None)
  for name, (axis, labels) in axis_labels.items():
    assert shapes[name].shape[axis] == len(labels)
  token = task.vocabulary.encode_lines(["Mary"])[0, 0]
  assert axis_labels["encoder/embedding"].labels[token] == "mary"


def test_sample_rejects_unknown_words_and_stories_without_a_question(directory):
  task = make_task(directory)
  with pytest.raises(UsageError, match="the word 'bob' of 'Where is Bob"):
    task.sample(None, prompt="Where is Bob?")
  with pytest.raises(UsageError, match="prompt has no question"):
    task.sample(None, prompt="Mary went to the garden.")


@pytest.mark.slow
@pytest.mark.usefixtures("optimized_compilation")
def test_smoke_preset_answers_a_typed_story_without_the_data(babi_archive, tmp_path):
  config = get_config("smoke")
  config.data.path = str(shutil.copy(babi_archive, tmp_path))
  result = rmc.train.run(Babi(config), config, tmp_path / "run")
  assert result["questions"] == 1000
  assert result["mean_error"] < 0.1
  model = rmc.load(tmp_path / "run", data_path="absent")
  story = "John went to the office. Mary moved to the garden. Where is John?"
  assert "".join(model.sample(prompt=story)).endswith("Where is John? office")


def test_pretrained_model_answers_a_typed_story():
  model = rmc.load(PRETRAINED.with_name("babi"))
  story = "Mary took the milk. Mary went to the garden. John went to the office."
  text = "".join(model.sample(prompt=f"{story} Where is the milk?"))
  assert text.endswith("Where is the milk? garden")


@pytest.mark.slow
def test_pretrained_model_has_its_published_error(babi_archive):
  directory = PRETRAINED.with_name("babi")
  result = rmc.load(directory, data_path=str(babi_archive)).evaluate()
  expected = RunDir(directory).read_result()["error_by_task"]
  assert result["error_by_task"] == pytest.approx(expected, abs=0.002)

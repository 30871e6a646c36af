import gzip
import random
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data import duplicates
from rmc_jax.data.builders import PlainText
from rmc_jax.errors import UsageError
from tests.data.corpora import generate_prose, read_splits, write

FIRST, SECOND, THIRD = map(generate_prose, range(3))


def delete_words(text, fraction, seed=0):
  rng = random.Random(seed)
  return " ".join(word for word in text.split(" ") if rng.random() >= fraction)


@pytest.mark.parametrize(
  "copies",
  [
    {"Copy of a.txt": FIRST},
    {"backup/a.txt.gz": gzip.compress(FIRST.encode())},
    {"c_edition.txt": textwrap.fill(FIRST.upper().replace("A", "Á"), 40)},
    {"c.txt": delete_words(FIRST, 0.05)},
    {"c.txt": SECOND[1000:1500]},
  ],
)
def test_plain_text_reads_copies_and_editions_once(tmp_path, messages, copies):
  write(tmp_path, {"a.txt": FIRST, "b.txt": SECOND} | copies)
  assert read_splits(PlainText(tmp_path)) == {"train": FIRST + SECOND}
  assert messages[0].endswith(f"other files: {next(iter(copies))}")


def test_plain_text_reads_a_shared_passage_once(tmp_path):
  write(tmp_path, {"a.txt": FIRST + SECOND, "b.txt": THIRD + SECOND})
  assert read_splits(PlainText(tmp_path)) == {"train": FIRST + SECOND + THIRD}


def test_plain_text_removes_held_out_text_from_training(tmp_path):
  files = {"train/a.txt": FIRST + THIRD, "train/b.txt": THIRD, "test/c.txt": THIRD}
  splits = read_splits(PlainText(write(tmp_path, files)))
  assert splits == {"train": FIRST, "test": THIRD}


def test_plain_text_rejects_a_split_that_repeats_another(tmp_path):
  write(tmp_path, {"train.txt": FIRST, "test.txt": FIRST})
  with pytest.raises(UsageError, match="train split has only text that another split"):
    read_splits(PlainText(tmp_path))


def test_plain_text_keeps_short_common_headers_and_repeats_within_a_file(tmp_path):
  header = generate_prose(9, 4)
  files = {f"{n}.txt": header + generate_prose(n, 3) * 2 + header for n in range(3)}
  splits = read_splits(PlainText(write(tmp_path, files)))
  assert splits == {"train": "".join(files.values())}


@given(st.integers(0, 99), st.sampled_from([1, 8, 64]), st.integers(7, 5000))
def test_find_repeated_spans_detects_editions_at_any_sampling_rate(
  seed, interval, chunk_size
):
  text = generate_prose(seed, 300)
  edition = delete_words(text, 0.02, seed)
  chunks = [edition[i : i + chunk_size] for i in range(0, len(edition), chunk_size)]
  documents = [[text], [generate_prose(seed + 100)], chunks]
  fingerprints = [duplicates.compute_fingerprint(d, interval) for d in documents]
  length = sum(map(str.isalpha, edition))
  assert duplicates.find_repeated_spans(fingerprints, interval) == [
    [],
    [],
    [(0, length)],
  ]

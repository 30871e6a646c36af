import re
from pathlib import Path

import pytest

from rmc_jax.data.builders import PlainText
from rmc_jax.data.splits import SPLITS, infer_splits
from rmc_jax.errors import UsageError
from tests.data.corpora import create_zip, read_splits, write

ROOT = Path("/test/corpus")
EXPECTED = {"train": "a\n", "valid": "b\n", "test": "c\n"}


def infer_names(names):
  splits = infer_splits([ROOT / name for name in names.split()], ROOT)
  return {
    split: " ".join(file.relative_to(ROOT).as_posix() for file in files)
    for split, files in splits.items()
  }


@pytest.mark.parametrize(
  "names",
  [
    ("train.txt", "valid.txt", "test.txt"),
    ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt"),
    ("Train/a.txt", "dev/a.txt", "test/train.txt"),
    ("news_train_01.txt news_train_02.txt", "news-val.txt", "news_test"),
    ("train_data.txt", "valid_data.txt", "test_data.txt"),
    ("data/train.txt", "data/valid.txt", "data/test.txt"),
    ("test_corpus/train.txt", "test_corpus/eval.txt", "test_corpus/held-out.txt"),
    ("a/train_test_split/train/x", "a/train_test_split/val/x", "b/test/x"),
    ("TrainingSet.csv", "devset.csv", "myTestData.csv.gz"),
    ("wikitrain.txt", "wikivalid.txt", "wikitest.txt"),
    ("train-00000-of-00002-ab.parquet train-00001-of-00002-cd.parquet", "dev", "test"),
    ("train/the_test.txt train/latest.txt", "valid/a.txt", "test/a.txt"),
    ("corpus.txt more.txt", "valid.txt", "test.txt"),
    ("news.txt", "news_dev.txt", "news_test.txt"),
  ],
)
def test_infer_splits_recognizes_names(names):
  assert infer_names(" ".join(names)) == dict(zip(SPLITS, names, strict=True))


@pytest.mark.parametrize(
  "names",
  [
    "the_test.txt winter.txt",
    "contest.txt interval.txt restrain.txt",
    "night_train.txt winter.txt",
    "test1.txt test2.txt",
  ],
)
def test_infer_splits_ignores_titles(names):
  assert infer_names(names) == {"train": names}


@pytest.mark.parametrize(
  "names",
  [
    "ptb.train.txt ptb.test.txt ptb.char.train.txt ptb.char.test.txt",
    "en/train.txt en/test.txt de/train.txt de/test.txt",
    "valid.txt test.txt",
    "train.txt finaltest.txt",
    "corpus.txt news_test.txt",
    "train/train.txt train/valid.txt test/test.txt",
    "train_test.txt valid.txt",
  ],
)
def test_plain_text_rejects_ambiguous_splits(tmp_path, names):
  write(tmp_path, {name: name for name in names.split()})
  with pytest.raises(UsageError, match=r"ambiguous.*data\.train_files"):
    read_splits(PlainText(tmp_path))


def test_plain_text_ambiguity_advice_works(tmp_path):
  write(tmp_path, {f"ptb.{split}.txt": text for split, text in EXPECTED.items()})
  write(tmp_path, {f"ptb.char.{split}.txt": "x" for split in SPLITS})
  with pytest.raises(UsageError, match=r"ptb\.char\.test\.txt") as error:
    read_splits(PlainText(tmp_path))
  options = dict(re.findall(r"data\.(\w+)='([^*']+)'", str(error.value)))
  assert read_splits(PlainText(tmp_path, **options)) == EXPECTED
  with pytest.raises(UsageError, match=r"data\.test_files='none' matches no"):
    read_splits(PlainText(tmp_path, test_files="none"))


def test_plain_text_held_out_patterns_take_precedence(tmp_path):
  write(tmp_path, {"1.txt": "a", "2.txt": "b", "last/3.txt": "c"})
  builder = PlainText(tmp_path, valid_files="0.txt, 2.*", test_files="last")
  assert read_splits(builder) == EXPECTED


def test_plain_text_accepts_an_archive_beside_its_extraction(tmp_path):
  files = {f"ptb/{split}.txt": text for split, text in EXPECTED.items()}
  write(tmp_path, files | {"download.zip": create_zip(files)})
  assert read_splits(PlainText(tmp_path)) == EXPECTED
  assert read_splits(PlainText(tmp_path / "download.zip")) == EXPECTED

import concurrent.futures
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from rmc_jax.data import Tokenizer, prepare
from rmc_jax.data.builders import PlainText
from rmc_jax.errors import UsageError
from tests.data.corpora import decode_split, read_splits, write
from tests.training import ROOT

TEXT = "one two three\n" * 100


class InstrumentedText(PlainText):
  """Calls `on_read` in the middle of each read."""

  def __init__(self, path, on_read):
    self.on_read = on_read
    super().__init__(path)

  def read(self, file):
    yield from super().read(file)
    self.on_read()
    yield "end\n"


@pytest.fixture
def file(tmp_path):
  return write(tmp_path, {"a.txt": TEXT}) / "a.txt"


def prepare_file(file, on_read=lambda: None, tokens="spaces"):
  cache = str(file.parent / "cache")
  return prepare(InstrumentedText(file, on_read), Tokenizer(tokens), cache_dir=cache)


def list_versions(file):
  return [path for path in file.parent.glob("cache/*/*") if path.is_dir()]


def test_prepare_caches_and_memory_maps(file):
  first = prepare_file(file)
  again = prepare_file(file, pytest.fail)
  assert isinstance(again.tokens["train"], np.memmap)
  assert again.facts == first.facts != prepare_file(file, tokens="characters").facts


def test_prepare_logs_the_splits_also_from_the_cache(tmp_path, messages):
  write(tmp_path, {"train.txt": TEXT, "test.txt": "one", "README": "About."})
  for _ in range(2):
    messages.clear()
    prepare(PlainText(tmp_path), Tokenizer())
    assert messages[:3] == [
      "Skipped 1 file(s) that are documentation or metadata: README",
      "Files of the train split: train.txt",
      "Files of the test split: test.txt",
    ]


def test_prepare_detects_edit_with_same_size_and_mtime(file):
  old, before = prepare_file(file), file.stat()
  file.write_text(TEXT.replace("one", "uno"))
  os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
  assert decode_split(prepare_file(file), "train")[0] == "uno"
  assert len(list_versions(file)) == 1
  assert decode_split(old, "train")[0] == "one"  # A run that is using it is unaffected.


def test_prepare_rejects_edit_during_read(file):
  with pytest.raises(UsageError, match="changed while it was read"):
    prepare_file(file, lambda: file.write_text("other"))
  assert not list_versions(file)


def test_prepare_cleans_up_after_interrupt(file):
  def interrupt():
    raise KeyboardInterrupt

  with pytest.raises(KeyboardInterrupt):
    prepare_file(file, interrupt)
  assert not list_versions(file)


def test_concurrent_prepare_calls_read_once(file):
  reads = []

  def prepare_slowly(_):
    return prepare_file(file, lambda: reads.append(time.sleep(0.3))).facts

  with concurrent.futures.ThreadPoolExecutor(3) as pool:
    a, b, c = pool.map(prepare_slowly, range(3))
  assert a == b == c
  assert len(reads) == 1


@pytest.mark.slow
def test_prepare_removes_staging_directory_of_killed_process(file):
  program = (
    "import os, pathlib, sys; from tests.data.test_prepare import prepare_file; "
    "prepare_file(pathlib.Path(sys.argv[1]), lambda: os.kill(os.getpid(), 9))"
  )
  assert (
    subprocess.run([sys.executable, "-c", program, file], cwd=ROOT).returncode == -9
  )
  assert [path.name for path in list_versions(file)] == ["staging"]
  assert sum(map(len, prepare_file(file).tokens.values())) == 402
  assert len(list_versions(file)) == 1


def test_builder_supports_tfds_download_and_prepare(file, tmp_path):
  pytest.importorskip("array_record", reason="TFDS installs it on Linux only")
  import tensorflow_datasets as tfds

  builder = PlainText(file, data_dir=tmp_path / "tfds", file_format="array_record")
  offline = tfds.download.DownloadConfig(try_download_gcs=False)
  builder.download_and_prepare(download_config=offline)
  stored = b"".join(row["text"] for row in builder.as_data_source("train"))
  assert stored.decode() == read_splits(builder)["train"] == TEXT

import functools
import gzip
import hashlib
import http.server
import lzma
import threading

import pytest

from experiments.configs.lm_wikitext103 import get_config
from rmc_jax.data import Tokenizer, builders, prepare
from rmc_jax.data.builders import Wikitext, download
from rmc_jax.errors import UsageError
from rmc_jax.tasks import WikiText
from tests.data.corpora import (
  create_parquet,
  create_tar,
  create_zip,
  decode_split,
  get_facts,
  write,
)

TEXTS = {"train": " b a é b \n \n b <unk> a \n", "valid": "a new b\n", "test": "b\n"}


def create_files(transform=str.encode, suffix=""):
  return {f"wiki.{s}.tokens{suffix}": transform(text) for s, text in TEXTS.items()}


def zip_corpus():
  files = {f"wikitext-2/{name}": data for name, data in create_files().items()}
  return create_zip(files | {f"__MACOSX/._{name}": b"\0" for name in create_files()})


SHARDS = {
  "train-00001-of-00002.parquet": create_parquet([" b <unk> a \n"]),
  "train-00000-of-00002.parquet": create_parquet([" b a é b \n", ""]),
  "validation-00000-of-00001.parquet": create_parquet(["a new b\n"]),
  "test-00000-of-00001.parquet": create_parquet(["b\n"]),
}


def test_wikitext_tokens_include_eos_and_unk(tmp_path):
  corpus = prepare(Wikitext(write(tmp_path, create_files())), Tokenizer())
  assert corpus.vocabulary.words == ("<eos>", "b", "a", "<unk>", "é")
  assert corpus.vocabulary.counts.tolist() == [3, 3, 2, 1, 1]
  assert (
    " ".join(decode_split(corpus, "train")) == "b a é b <eos> <eos> b <unk> a <eos>"
  )
  assert " ".join(decode_split(corpus, "valid")) == "a <unk> b <eos>"


@pytest.mark.parametrize(
  "files",
  [
    create_files(lambda text: text.encode("utf-8-sig")),
    create_files(lambda text: text.replace("\n", "\r\n")),
    create_files(str.rstrip) | {".DS_Store": b"\0", "._wiki.test.tokens": b"\0"},
    create_files(lambda text: gzip.compress(text.encode()), ".gz"),
    {"wikitext-2-v1 (1).zip": zip_corpus()},
    {f"wikitext-2/{name}": data for name, data in create_files().items()},
    SHARDS,
    {f"{split}.txt": text for split, text in TEXTS.items()},
    {"wikitext-2.tgz": create_tar({f"a/{s}.txt": t for s, t in TEXTS.items()}, "gz")},
    create_files(lambda text: lzma.compress(text.encode()), ".xz"),
    create_files(lambda text: text.encode("utf-16"), ".txt"),
    create_files() | {"other/train.txt": "x", "test.txt": "x"},
  ],
)
def test_wikitext_tokens_are_independent_of_file_format(tmp_path, files):
  clean = get_facts(Wikitext(write(tmp_path / "clean", create_files())))
  assert get_facts(Wikitext(write(tmp_path / "my text", files))) == clean
  for archive in tmp_path.glob("*/*.zip"):
    assert get_facts(Wikitext(archive)) == clean


TRAIN, SHARD = "wiki.train.tokens", "train-00001-of-00002.parquet"


@pytest.mark.parametrize(
  ("files", "message"),
  [
    (create_files() | {TRAIN: " \n"}, f"{TRAIN} is empty"),
    (create_files() | {TRAIN: "é".encode("latin-1")}, f"{TRAIN} is not utf-8"),
    (create_files() | {TRAIN: "plain".encode("utf-16-le")}, f"{TRAIN} is not utf-8"),
    (
      create_files(lambda t: gzip.compress(t.encode())[:-9], ".gz"),
      f"{TRAIN}.gz is trunc",
    ),
    (create_files(suffix=".gz"), f"{TRAIN}.gz is truncated or corrupt"),
    (create_files(suffix=".old"), f"no {TRAIN}. Put WikiText's"),
    ({"wikitext.zip": zip_corpus()[:-30]}, "wikitext.zip is truncated"),
    (SHARDS | {SHARD: SHARDS[SHARD][:-9]}, f"{SHARD} is truncated"),
    ({k: v for k, v in SHARDS.items() if k != SHARD}, "is missing .*00001-of-00002"),
    ({f"{d}/{k}": v for d in "ab" for k, v in SHARDS.items()}, "several corpora"),
  ],
)
def test_wikitext_error_names_file_and_cause(tmp_path, files, message):
  with pytest.raises(UsageError, match=message):
    get_facts(Wikitext(write(tmp_path, files)))


def test_wikitext_suggests_similar_path(tmp_path):
  (tmp_path / "wikitext-2").mkdir()
  with pytest.raises(UsageError, match=r"did you mean .*wikitext-2"):
    Wikitext(tmp_path / "wikitext2")


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
  """A loopback server's directory, in place of both corpora's URLs."""
  directory = write(
    tmp_path / "served_directory", {"wikitext-103-v1.zip": zip_corpus(), **SHARDS}
  )
  handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
  with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    lines = "b a é b\n\nb <unk> a\na new b\nb\n".encode()
    for name, files, content in (
      (
        "wikitext-103",
        ["wikitext-103-v1.zip"],
        next(directory.glob("*.zip")).read_bytes(),
      ),
      ("wikitext-2", SHARDS, lines),
    ):
      local_download = download.DOWNLOADS[name]._replace(
        urls=[f"http://127.0.0.1:{server.server_port}/{file}" for file in files],
        sha256=hashlib.sha256(content).hexdigest(),
      )
      monkeypatch.setitem(download.DOWNLOADS, name, local_download)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield directory
    server.shutdown()


@pytest.mark.parametrize("preset", ["smoke", "paper"])
def test_wikitext_task_downloads_once_without_path(tmp_path, served_directory, preset):
  config = get_config(preset)
  config.data.cache_dir = str(tmp_path / "cache")
  clean = get_facts(Wikitext(write(tmp_path / "clean", create_files())))
  assert WikiText(config).describe_data() == clean
  served_directory.rename(tmp_path / "gone")
  assert WikiText(config).describe_data() == clean


@pytest.mark.parametrize(
  ("name", "files", "cause"),
  [
    ("wikitext-103", {"wikitext-103-v1.zip": b"other"}, "its sha256 is"),
    ("wikitext-2", {SHARD: create_parquet(["other\n"])}, "its sha256 is"),
    ("wikitext-2", {SHARD: b"<html>"}, "truncated or corrupt"),
    ("wikitext-2", None, "404"),
  ],
)
def test_download_failure_gives_advice_and_leaves_no_files(
  tmp_path, served_directory, name, files, cause
):
  write(served_directory, files) if files else (served_directory / SHARD).unlink()
  with pytest.raises(UsageError, match=rf"{cause}.*{TRAIN}.*data\.path=DIRECTORY"):
    builders.download_wikitext(name, str(tmp_path / "cache"))
  assert {f.name for f in (tmp_path / "cache").rglob("*") if f.is_file()} <= {".lock"}


def test_wikitext2_has_its_published_sizes_and_the_downloads_digest(wikitext2):
  corpus = prepare(Wikitext(wikitext2), Tokenizer())
  assert len(corpus.vocabulary) == 33_278
  sizes = {split: len(tokens) for split, tokens in corpus.tokens.items()}
  assert sizes == {"train": 2_088_628, "valid": 217_646, "test": 245_569}
  assert download.hash_words(wikitext2) == download.DOWNLOADS["wikitext-2"].sha256

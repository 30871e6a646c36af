import bz2
import collections
import csv
import gzip
import io
import json
import lzma
import unicodedata
from compression import zstd
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data import Tokenizer, decoding, prepare, token_file
from rmc_jax.data.builders import PlainText
from rmc_jax.errors import UsageError
from tests.data.corpora import (
  create_parquet,
  create_tar,
  create_zip,
  decode_split,
  get_facts,
  read_splits,
  write,
)

TEXT = "".join(f"Café {n % 7} isn't {n}.\n" for n in range(100))
LINES = TEXT.splitlines()
JSON_LINES = "".join(json.dumps({"id": 1, "text": line}) + "\n" for line in LINES)
RUN_CONFIG = '{"format": 1, "task": "lm_text", "config": {}}'


def create_csv(header=("id", "text"), **options):
  rows = [header, *enumerate(LINES)]
  csv.writer(stream := io.StringIO(), **options).writerows(rows)
  return stream.getvalue()


@given(
  st.lists(st.sampled_from([*"aaabbcdef\n", "long", "<unk>"]), min_size=30),
  st.integers(5, 40),
  st.sampled_from([0, 3, 5]),
  st.integers(1, 12),
)
def test_prepare_matches_reference_word_count(
  tmp_path_factory, sampled_words, block_size, max_size, min_count
):
  text = (
    " ".join(sampled_words * 8 + ["z"] * 12 + sampled_words * 3 + ["new"] * 3) + "\n"
  )
  file = write(tmp_path_factory.mktemp("text"), {"a.txt": text}) / "a.txt"
  with (
    mock.patch.object(decoding, "_CHUNK_SIZE", block_size),
    mock.patch.object(token_file, "_BLOCK_SIZE", block_size),
  ):
    limits = {"max_vocabulary": max_size, "min_count": min_count}
    corpus = prepare(PlainText(file), Tokenizer(), **limits)
  all_words = text.replace("\n", " <eos> ").split()
  train = all_words[: -2 * (len(all_words) // 20)]
  counts = collections.Counter(word for word in train if word[0] != "<")
  kept = {
    w
    for w, n in counts.most_common(max_size - 2 if max_size else None)
    if n >= min_count
  }
  expected = [word if word in kept | {"<eos>"} else "<unk>" for word in all_words]
  actual = [decode_split(corpus, split) for split in ("train", "valid", "test")]
  assert [*actual[0], *actual[1], *actual[2]] == expected
  assert len(actual[0]) == len(train)
  stored_counts = corpus.vocabulary.counts.tolist()
  assert stored_counts == [actual[0].count(word) for word in corpus.vocabulary.words]
  assert stored_counts == sorted(stored_counts, reverse=True)


@pytest.mark.parametrize(
  "files",
  [
    {"a.txt": TEXT.encode("utf-8-sig")},
    {"a.txt": TEXT.replace("\n", "\r\n")},
    {"a.txt": TEXT.replace("\n", "\r")},
    {"a.txt": unicodedata.normalize("NFD", TEXT)},
    {"my notes": TEXT.rstrip()},
    {"a.txt.gz": gzip.compress(TEXT.encode())},
    {"1 a.md": TEXT[:15], "2/b.txt": TEXT[16:], "3.txt": ""},
    {
      "a.txt": TEXT,
      ".DS_Store": b"\0",
      "Thumbs.db": b"\0",
      "a.txt~": "x",
      "c.JPG": b"\0",
    },
    {"a.txt": TEXT, ".git/HEAD": "x", "run/config.json": RUN_CONFIG, "run/b": b"\0"},
    {
      "a.txt": TEXT,
      "README.md": "x",
      "LICENSE": "y",
      "a.txt.bak": "z",
      "train.log": "w",
    },
    *({"a.txt": TEXT.encode(name)} for name in ("utf-16", "utf-32")),
    {"a.txt": f"\ufeff{TEXT}".encode("utf-16-be")},
    {"a.txt.bz2": bz2.compress(TEXT.encode())},
    {"a.txt.xz": lzma.compress(TEXT.encode())},
    {"a.jsonl.zst": zstd.compress(JSON_LINES.encode())},
    {"a.jsonl": f"{JSON_LINES}\n"},
    {"a.json": JSON_LINES, "dataset_info.json": "{}"},
    {"a.csv": create_csv(), "settings.json": "{}"},
    {"a.csv": "Title\n\n" + create_csv(("ID", "Text"), delimiter=";") + ";\n"},
    {"a.tsv": create_csv(delimiter="\t").encode("utf-16")},
    {"a.parquet": create_parquet(LINES)},
    {"a.zip": create_zip({"b/a.txt": TEXT, "__MACOSX/._a.txt": b"\0", "README": "x"})},
    {"a.zip": create_zip({"a.tar": create_tar({"a.parquet": create_parquet(LINES)})})},
    *({f"a.tar.{c}": create_tar({"./a": TEXT}, c)} for c in ("gz", "bz2", "xz", "zst")),
  ],
)
def test_plain_text_tokens_are_independent_of_file_format(tmp_path, files):
  expected = get_facts(
    PlainText(write(tmp_path, {"expected": TEXT}) / "expected"), "characters"
  )
  assert (
    get_facts(PlainText(write(tmp_path / "my text", files)), "characters") == expected
  )


@pytest.mark.parametrize("encoding", ["utf-16-le", "cp1252"])
def test_plain_text_encoding_advice_works_beside_utf8_files(tmp_path, encoding):
  write(tmp_path, {"a.txt": TEXT.encode(encoding), "b.txt": "Zoë\n", "c.txt": "end"})
  with pytest.raises(UsageError, match=rf"a\.txt is not utf-8.*encoding={encoding}"):
    get_facts(PlainText(tmp_path))
  assert read_splits(PlainText(tmp_path, encoding)) == {"train": f"{TEXT}Zoë\nend\n"}


def test_plain_text_reads_the_selected_column(tmp_path):
  body = 'a "b",\n\n' + "long " * 30_000
  content = 'id,body\n1,"' + body.replace('"', '""') + '"\n2,\n'
  write(tmp_path, {"a.csv": content})
  with pytest.raises(UsageError, match=r"no column 'text'.*'body'.*data\.text_column"):
    read_splits(PlainText(tmp_path))
  assert read_splits(PlainText(tmp_path, text_column="body")) == {
    "train": f"{body}\n\n"
  }


def test_plain_text_reads_a_directory_that_has_word_counts(tmp_path):
  write(tmp_path, {"a/book.txt": "a", "b/book.txt": "b", "b/word_counts.txt": "b 1"})
  assert read_splits(PlainText(tmp_path)) == {"train": "a\nb\n"}


def test_prepare_takes_missing_split_from_training_text(tmp_path):
  write(tmp_path, {"train.txt": TEXT, "test.txt": "Café"})
  corpus = prepare(PlainText(tmp_path), Tokenizer())
  assert decode_split(corpus, "test") == ["Café", "<eos>"]
  assert [len(corpus.tokens[split]) for split in ("train", "valid")] == [475, 25]


@pytest.mark.parametrize(
  ("name", "content", "cause"),
  [
    ("a.txt", "\n \n", "is empty"),
    ("a.txt", b"\x7fELF\0\0", "is not utf-8"),
    ("a.txt", "Hello.", "is too short"),
    ("a.rtf", "{\\rtf1 Hello}", "format RTF. Convert"),
    ("a.txt", "{\\rtf1 Hello}", "format is RTF. Convert"),
    ("a.txt", gzip.compress(b"a"), "format is gzip. Append .gz"),
    ("a.docx", create_zip({"a.xml": "a"}), "format Word"),
    ("a.zip", create_zip({"b.pdf": "%PDF-", "README": "a"}), "format PDF"),
    ("a.html", "<p>Hello", "format HTML"),
    ("a.json", "[]", "not a JSON object. Write one object per line"),
    ("a.zip", create_zip({"a": TEXT})[:-30], "truncated or corrupt"),
    ("a.tgz", create_tar({"a": TEXT}, "gz")[:200], "truncated or corrupt"),
    ("a.tar", create_tar({"../a": TEXT}), "outside the destination"),
    *((f"a.txt.{s}", b"invalid data", "or corrupt") for s in ("bz2", "xz", "zst")),
    ("a.txt.zst", zstd.compress(TEXT.encode())[:-9], "truncated or corrupt"),
    ("a.jsonl", '{"text": "a"}\n{"text', "line 2, is not valid JSON Lines"),
    ("a.jsonl", '{"body": "a"}', "no column 'text'"),
    ("a.jsonl", '{"text": [1]}', "must hold strings, got list"),
    ("a.txt", "a\0", "null bytes.*remove them"),
    ("a.csv", "", "is empty"),
    ("a.csv", "id,text\n1,a,b", "row 1 has 3 field"),
    ("a.csv", 'id,text\n1,"a', "not valid CSV at line 2"),
    ("a.parquet", create_parquet(["a"], "body"), "no column 'text'"),
  ],
  ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_plain_text_error_names_file_and_cause(tmp_path, name, content, cause):
  with pytest.raises(UsageError, match=rf"{name}.*{cause}"):
    get_facts(PlainText(write(tmp_path, {name: content}) / name))

import gzip

import pytest

from rmc_jax.data import decoding
from rmc_jax.data.builders import GigawordLdc
from rmc_jax.errors import UsageError
from tests.data.corpora import read_splits, story, write

LIST = '<DOC id="X" type="multi" >\n<TEXT>\nScores.\n</TEXT>\n</DOC>\n'


def create_tree(*months, source="afp"):
  return {
    f"data/{source}_eng/{source}_eng_{month}.gz": gzip.compress(
      story(month, f"{source} {month}").encode()
    )
    for month in months
  }


@pytest.mark.parametrize("chunk_size", [7, 2**20])
def test_gigaword_reads_only_story_paragraphs(tmp_path, monkeypatch, chunk_size):
  monkeypatch.setattr(decoding, "_CHUNK_SIZE", chunk_size)
  first = story(1, "AT&AMP;T said\n``no'' &lt;P&gt;.\n</P>\n<P>\nMore.")
  content = (first + LIST + story(1, "Last~")).encode().replace(b"~", b"\xa3")
  file = write(tmp_path, {"afp_eng_200901": content}) / "afp_eng_200901"
  text = "".join(GigawordLdc(tmp_path).read(file))
  assert text == 'AT&T said "no" <P>.\nMore.\nLast\ufffd\n'


def test_gigaword_splits_by_date(tmp_path):
  files = create_tree(200811, 200912, 201001, 201012) | create_tree(
    199501, 200912, source="nyt"
  )
  files |= {"docs/README.txt": "About.", "data/afp_eng/._afp_eng_200001.gz": b"\0"}
  files["data/afp_eng/afp_eng_200811"] = story(0, "afp 200811")
  assert read_splits(GigawordLdc(write(tmp_path / "years", files))) == {
    "train": "nyt 199501\nafp 200811\n",
    "valid": "afp 200912\nnyt 200912\n",
    "test": "afp 201001\nafp 201012\n",
  }
  assert read_splits(
    GigawordLdc(write(tmp_path / "one", create_tree(200901, 200902, 200903)))
  ) == {
    "train": "afp 200901\n",
    "valid": "afp 200902\n",
    "test": "afp 200903\n",
  }


@pytest.mark.parametrize(
  ("content", "cause"),
  [
    (gzip.compress(story(1, "a").encode())[:-20], "is truncated or corrupt"),
    (gzip.compress(story(1, "a").encode()[:-20]), "is truncated: its last <DOC>"),
    (gzip.compress(b"\0\1"), "is not utf-8 text"),
    (b"", "is empty"),
  ],
)
def test_gigaword_error_names_file_and_cause(tmp_path, content, cause):
  files = create_tree(200901, 200902, 200903) | {"apw_eng_200901.gz": content}
  with pytest.raises(UsageError, match=rf"apw_eng_200901\.gz {cause}"):
    read_splits(GigawordLdc(write(tmp_path, files)))


def test_gigaword_rejects_two_months(tmp_path):
  with pytest.raises(UsageError, match=r"too short: .* for 2 month"):
    read_splits(GigawordLdc(write(tmp_path, create_tree(200901, 200902))))

"""The expected values are the digests that format 1 runs store for these files."""

import pytest

from experiments.configs import lm_gutenberg, lm_text
from rmc_jax.tasks import Gutenberg, Text
from tests.data.corpora import book, create_zip, generate_prose, write

PROSE = generate_prose(0) + "你好世界\u3002\n" * 3
TEXT_FILES = {
  "a.txt": book(1, PROSE),
  "a.txt.bak": book(1, PROSE),
  "b.csv": "id,text\n1,a\n",
  "data/test.txt": PROSE,
  "README.md": "About.",
  "c.zip": create_zip({"c.txt": "c"}),
}
BOOK_FILES = {f"{n}.txt": book(n, generate_prose(n // 2)) for n in range(7)} | {
  "new.txt": book(1, PROSE).partition("UTF-8")[2]
}


@pytest.mark.parametrize(
  ("task", "module", "files", "expected"),
  [
    (Text, lm_text, TEXT_FILES, "3432, sha256 a0ac64dccb2f97e9"),
    (Gutenberg, lm_gutenberg, BOOK_FILES, "6606, sha256 ddc0a7756a4351d0"),
  ],
  ids=["text", "gutenberg"],
)
def test_pipeline_version_1_reproduces_stored_tokens(
  tmp_path, task, module, files, expected
):
  config = module.get_config("smoke")
  config.data.update(path=str(write(tmp_path, files)), pipeline_version=1)
  assert task(config).describe_data()["train tokens"] == expected

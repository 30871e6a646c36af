"""Helpers that write small corpora and read them back."""

import io
import random
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet

from rmc_jax.data import Tokenizer, prepare


def write(directory, files):
  for name, content in files.items():
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    (directory / name).write_bytes(data)
  return directory


def read_splits(builder):
  return {split: "".join(chunks) for split, chunks in builder.documents().items()}


def get_facts(builder, tokens="spaces"):
  return prepare(builder, Tokenizer(tokens)).facts


def decode_split(corpus, split):
  return [corpus.vocabulary.words[token] for token in corpus.tokens[split]]


def create_zip(files):
  with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
    for name, content in files.items():
      archive.writestr(name, content)
  return stream.getvalue()


def create_tar(files, compression=""):
  stream = io.BytesIO()
  with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
    for name, content in files.items():
      member = tarfile.TarInfo(name)
      member.size = len(
        data := content if isinstance(content, bytes) else content.encode()
      )
      archive.addfile(member, io.BytesIO(data))
  return stream.getvalue()


def create_parquet(rows, column="text"):
  pyarrow.parquet.write_table(pyarrow.table({column: rows}), stream := io.BytesIO())
  return stream.getvalue()


def generate_prose(seed, line_count=100):
  """Returns random lines of ten words, none of which another seed repeats."""
  rng = random.Random(seed)
  vocabulary = ["".join(rng.choices("abcdefghijklmnopqrst", k=5)) for _ in range(200)]
  return "".join(
    " ".join(rng.choices(vocabulary, k=10)) + ".\n" for _ in range(line_count)
  )


BOOK = """The Project Gutenberg EBook of Number {n}

Release Date: May 1, 2001 [EBook #{n}]
Character set encoding: {encoding}

*** START OF THIS PROJECT GUTENBERG EBOOK NUMBER {n} ***

Produced by a
volunteer

{body}

End of the Project Gutenberg EBook of Number {n}

*** END OF THIS PROJECT GUTENBERG EBOOK NUMBER {n} ***

The license.
"""

STORY = """<DOC id="AFP_ENG_{month}01.0001" type="story" >
<HEADLINE>
A headline
</HEADLINE>
<DATELINE>
Place (AFP)
</DATELINE>
<TEXT>
<P>
{body}
</P>
</TEXT>
</DOC>
"""


def book(n, body="Text.", encoding="UTF-8"):
  return BOOK.format(n=n, body=body, encoding=encoding)


def story(month, body):
  return STORY.format(month=month, body=body)

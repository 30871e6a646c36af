from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data import boilerplate
from rmc_jax.data.builders import GutenbergBooks, PlainText
from rmc_jax.errors import UsageError
from tests.data.corpora import book, create_zip, generate_prose, read_splits, write

BODY = "Café au\nlait.\n\n\n  Second."
NEW_STYLE = f"""The Project Gutenberg eBook of Number 9

Release date: May 1, 2021 [eBook #9]

*** START OF THE PROJECT GUTENBERG EBOOK A TITLE THAT GOES ON
AND ON ***
{BODY}
            *** END OF THE PROJECT GUTENBERG EBOOK A TITLE ***
The license."""
OLD_STYLE = f"""The Project Gutenberg Etext of Number 9
***START**THE SMALL PRINT!**FOR PUBLIC DOMAIN ETEXTS**START***
The license.
*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*Ver.04.29.93*END*

This etext was prepared by a volunteer.

{BODY}
"""
TRAILING_LICENSE = f"""The Project Gutenberg Etext of Number 9

Copyright laws are changing all over the world.

Release Date: May, 2002 [Etext #9]

{BODY}

***START**THE SMALL PRINT!**FOR PUBLIC DOMAIN ETEXTS**START***
The license.
*END THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*Ver.10/04/01*END*
"""
END_LINE = "\nEnd of the Project Gutenberg Etext of Number 9\n"
NO_HEADER = f"""*** START OF THE PROJECT GUTENBERG EBOOK 9 ***

{BODY}

*** END OF THE PROJECT GUTENBERG EBOOK 9 ***
"""
THREE_BOOKS = {f"{n}.txt": book(n, f"Book {n}.") for n in range(3)}


@pytest.mark.parametrize(
  "content",
  [
    book(9, BODY),
    book(9, BODY).replace("\n", "\r\n"),
    book(9, BODY, "ISO-8859-1").encode("latin-1"),
    book(9, BODY, "ISO Latin-1").encode("latin-1"),
    book(9, BODY, "Windows-1252").encode("cp1252"),
    book(9, BODY, "ISO-8859-1").encode("utf-8-sig"),
    book(9, BODY, "ISO-646-US (US-ASCII)"),
    NEW_STYLE,
    OLD_STYLE,
    OLD_STYLE + END_LINE,
    TRAILING_LICENSE,
    TRAILING_LICENSE + END_LINE,
    TRAILING_LICENSE.replace("***START", f"{END_LINE}\nAbout us.\n***START") + END_LINE,
    NO_HEADER,
    f"{BODY}\n{END_LINE}\nThe license.",
    book(9, BODY, "ISO-8859-1"),
    book(9, BODY).encode("utf-16"),
  ],
)
def test_builders_remove_gutenberg_boilerplate(tmp_path, content):
  builder = GutenbergBooks(write(tmp_path, {"9.txt": content}))
  assert list(builder.read(tmp_path / "9.txt")) == ["Café au lait.\nSecond.\n"]
  assert read_splits(PlainText(tmp_path)) == {"train": f"{BODY}\n"}


@given(st.lists(st.integers(0, 900), min_size=3, max_size=3), st.integers(50, 3000))
def test_remove_boilerplate_streams_concatenated_books(line_counts, chunk_size):
  first, second, third = ("A line of the body.\n" * (n + 1) for n in line_counts)
  license_text = "Terms.\n" * 40 + "Subscribe to hear about new eBooks.\n"
  text = first + book(1, second) + book(2, third) + license_text + first
  chunks = (text[i : i + chunk_size] for i in range(0, len(text), chunk_size))
  with mock.patch.object(boilerplate, "_MAX_LENGTH", 600):
    actual = "".join(boilerplate.remove_boilerplate(chunks))
  assert actual == first + second + third + first


def test_remove_boilerplate_keeps_prose_about_the_project():
  text = "Project Gutenberg's founder typed an etext.\n\nGutenberg printed books.\n"
  assert "".join(boilerplate.remove_boilerplate([text])) == text


def test_gutenberg_reads_editions_once(tmp_path):
  bodies = [generate_prose(seed) for seed in range(4)]
  books = {f"{n}.txt": book(n, body) for n, body in enumerate(bodies)}
  expected = read_splits(GutenbergBooks(write(tmp_path / "clean", books)))
  books["0-0.txt"] = NO_HEADER.replace("9", "0").replace(BODY, bodies[0])
  books["77.txt"] = book(77, bodies[1].replace("e ", " "))
  archive = write(tmp_path, {"books.zip": create_zip(books)}) / "books.zip"
  assert read_splits(GutenbergBooks(archive)) == expected


def test_gutenberg_splits_by_book_regardless_of_names_and_copies(tmp_path, messages):
  books = {f"{n}.txt": book(n, f"Café {n}.") for n in range(400)}
  clean = read_splits(GutenbergBooks(write(tmp_path / "clean", books)))
  lines = {split: text.splitlines() for split, text in clean.items()}
  assert [len(lines[split]) for split in ("train", "valid", "test")] == [396, 2, 2]
  assert len(set().union(*lines.values())) == 400
  renamed = {f"a shelf/{name[::-1]} b.TXT": text for name, text in books.items()}
  renamed |= {"7.txt": book(7, "Cafe 7."), "notes.txt": "To read.", "cover.jpg": b"\0"}
  assert read_splits(GutenbergBooks(write(tmp_path / "renamed", renamed))) == clean
  assert any("header: notes.txt" in message for message in messages)


@pytest.mark.parametrize(
  ("content", "cause"),
  [
    ("", "is empty"),
    (book(1, ""), "is empty"),
    (b"\0\1\2", "is not utf-8 text"),
    (book(1, "é").encode("latin-1"), "is not utf-8 text"),
    (book(1).partition("End of")[0], "is truncated"),
    (book(1)[:60], "is truncated"),
    (book(1, encoding="Klingon"), "is not a text encoding"),
  ],
)
def test_gutenberg_error_names_file_and_cause(tmp_path, content, cause):
  with pytest.raises(UsageError, match=rf"1\.txt,? {cause}"):
    read_splits(GutenbergBooks(write(tmp_path, THREE_BOOKS | {"1.txt": content})))


def test_gutenberg_rejects_two_books(tmp_path):
  with pytest.raises(UsageError, match="too short: it has 2 Project Gutenberg"):
    read_splits(
      GutenbergBooks(write(tmp_path, THREE_BOOKS | {"1.txt": THREE_BOOKS["2.txt"]}))
    )


def test_builders_remove_boilerplate_of_real_books(gutenberg_books):
  builder = GutenbergBooks(gutenberg_books)
  for file in builder.files:
    (text,) = builder.read(file)
    assert "gutenberg" not in text.lower()
    assert "Produced by" not in text
    # A header and license have about 3,000 words.
    assert 2900 < len(file.read_bytes().split()) - len(text.split()) < 3300
    assert "".join(PlainText(file).read(file)).split() == text.split()
  assert "employé" in next(builder.read(gutenberg_books / "1661-8.txt"))


def test_gutenberg_rejects_three_numbered_copies_of_one_book(tmp_path):
  write(tmp_path, {f"{n}.txt": book(n) for n in range(3)})
  with pytest.raises(UsageError, match="too short: it has 1 Project Gutenberg book"):
    read_splits(GutenbergBooks(tmp_path))

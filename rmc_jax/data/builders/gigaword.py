"""English Gigaword (LDC2011T07), from the user's licensed copy."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from rmc_jax.data.builders.base import TextBuilder
from rmc_jax.data.decoding import read_chunks
from rmc_jax.data.files import list_files
from rmc_jax.errors import UsageError

_FILE_NAME = re.compile(r"[a-z]+_eng_(\d{6})(\.gz)?", re.IGNORECASE)
# There is no root element and entities vary, so this is not XML.
_STORY = re.compile(r'<DOC [^>]*type="story"[^>]*>.*?<TEXT>(.*)</TEXT>', re.DOTALL)


def _parse_month(file: Path) -> str:
  """Returns YYYYMM, or "" for a file that is not part of the corpus."""
  match = _FILE_NAME.fullmatch(file.name)
  return match[1] if match else ""


def _extract_story(document: str) -> str:
  """Returns a story's paragraphs, one per line, or "" for other document types."""
  match = _STORY.search(document)
  paragraphs = (
    " ".join(p.split()) for p in re.split("</?P>", match[1] if match else "")
  )
  text = "".join(f"{paragraph}\n" for paragraph in paragraphs if paragraph)
  return html.unescape(text).replace("``", '"').replace("''", '"')


class GigawordLdc(TextBuilder):
  """The stories of English Gigaword, without headlines and datelines, split by date.

  The last year is for test and the month before it for validation. If that leaves no
  training text, the last month alone is for test.
  """

  def find_files(self) -> list[Path]:
    # Keyed by name, so that a compressed file and its extraction count once.
    files = {f.name.lower().removesuffix(".gz"): f for f in list_files(self.path)}
    names = (name for name in sorted(files) if _parse_month(files[name]))
    return sorted(map(files.__getitem__, names), key=_parse_month)

  def split_files(self) -> dict[str, list[Path]]:
    months = sorted(set(map(_parse_month, self.files)))
    if len(months) < 3:
      raise UsageError(
        f"{self.path} is too short: it has files such as afp_eng/afp_eng_200905.gz for "
        f"{len(months)} month(s), and splitting by date requires 3"
      )
    earlier_months = [month for month in months if month[:4] < months[-1][:4]]
    valid = earlier_months[-1] if len(earlier_months) > 1 else months[-2]
    return {
      "train": [file for file in self.files if _parse_month(file) < valid],
      "valid": [file for file in self.files if _parse_month(file) == valid],
      "test": [file for file in self.files if _parse_month(file) > valid],
    }

  def read(self, file: Path) -> Iterator[str]:
    remainder, document_count = "", 0
    for chunk in read_chunks(file, errors="replace"):  # ASCII with invalid bytes.
      *documents, remainder = (remainder + chunk).split("</DOC>")
      document_count += len(documents)
      yield "".join(map(_extract_story, documents))
    if "<DOC" in remainder or (document_count and remainder.strip()):
      raise UsageError(f"{file} is truncated: its last <DOC> does not end")
    if not document_count:
      raise UsageError(f"{file} is empty: it has no <DOC>")

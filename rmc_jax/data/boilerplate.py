"""Project Gutenberg's headers and licenses, in all of their historical layouts."""

import re
from collections.abc import Iterable, Iterator

_FLAGS = re.IGNORECASE | re.MULTILINE
# A long title wraps the marker over several lines.
START_MARKER = re.compile(
  r"^ *\*\*\* *start of th(?:e|is) project gutenberg(?:[^*]{0,400}\*\*\*)?.*\n", _FLAGS
)
END_MARKER = re.compile(
  r"^ *(?:\*+ *)?(?:the )?end of (?:the |this )?project gutenberg", _FLAGS
)
# The license of the oldest files, which precedes or follows the body.
SMALL_PRINT_END = re.compile(r"^ *\*+ *end\W*the small print!.*\n", _FLAGS)
CREDIT = re.compile(
  r"(?:this )?(?:e-?(?:text|book) |file )?(?:was )?(?:produced|prepared|transcribed) "
  r"(?:by|from) ",
  _FLAGS,
)
_CREDIT_PARAGRAPH = re.compile(rf"\s*{CREDIT.pattern}(?:.*\S.*\n)+", _FLAGS)
_HEADER_START = re.compile(
  r"^[ *\ufeff]*(?:(?:the )?project gutenberg(?:['\u2019]s| e-?(?:book|text))"
  r"|this e-?book is for the use of anyone)",
  _FLAGS,
)
_UNMARKED_HEADER_START = re.compile(
  r"[\s*]*(?:the )?project gutenberg(?:'s)? e-?(?:book|text)", _FLAGS
)
_HEADER_PARAGRAPH = re.compile(
  r"(?:gutenberg|\be-?(?:text|book)|small print|^character set encoding:)"
  r".*\n(?:.*\S.*\n)*",
  _FLAGS,
)
_SMALL_PRINT_START = re.compile(
  r"^ *(?:\*+ *start\W*the small print|more information about this book is at the top"
  r"|we are now trying to release all our|\*+ *this file should be named)",
  _FLAGS,
)
_LICENSE_END = re.compile(r"to\s+hear\s+about\s+new\s+ebooks\..*\n", _FLAGS)
_BLANK_LINES = re.compile(r"(?:[^\S\n]*\n)*")
_DECLARED_ENCODING = re.compile(rb"^character set encoding: *([^\r\n]*\S)", _FLAGS)
# Upper bounds in characters. The longest licenses have about 20,000.
_MAX_LENGTH, _MAX_UNMARKED_HEADER_LENGTH = 2**15, 3000


def parse_declared_encoding(header: bytes) -> str | None:
  """Returns the codec that a book's header declares, if it declares one."""
  if not (declaration := _DECLARED_ENCODING.search(header)):
    return None
  name = declaration[1].decode("latin-1").lower()
  if re.search(r"utf-?8|ascii|646", name):
    return "utf-8"
  if number := re.search(r"(?:latin|8859)\W*(\d+)|(125\d)", name):
    family = "cp" if number[2] else "iso8859-" if "8859" in number[0] else "latin"
    return family + (number[1] or number[2])
  return name


def _skip_pattern(pattern: re.Pattern[str], text: str, position: int) -> int:
  match = pattern.match(text, position)
  return match.end() if match else position


def find_marker_lines(text: str) -> list[int]:
  """Returns the offsets of the lines that may be markers, faster than a regex scan."""
  offsets = set()
  for keyword in ("utenberg", "UTENBERG", "SMALL PRINT", "mall Print", "mall print"):
    position = text.find(keyword)
    while position >= 0:
      offsets.add(text.rfind("\n", 0, position) + 1)
      position = text.find(keyword, text.find("\n", position) + 1 or len(text))
  return sorted(offsets)


def match_lines(
  pattern: re.Pattern[str], text: str, offsets: Iterable[int]
) -> list[re.Match[str]]:
  """Returns the matches of `pattern` that start at one of `offsets`."""
  return [match for offset in offsets if (match := pattern.match(text, offset))]


def _find_markers(text: str) -> list[tuple[int, int, bool]]:
  """Returns `(start, end, is_header)` for each marker, in order."""
  lines = find_marker_lines(text)
  footers = [(*m.span(), False) for m in match_lines(END_MARKER, text, lines)]
  headers = [(*m.span(), True) for m in match_lines(START_MARKER, text, lines)]
  for match in match_lines(SMALL_PRINT_END, text, lines):
    next_position = _skip_pattern(_BLANK_LINES, text, match.end())
    if next_position < len(text) and not END_MARKER.match(text, next_position):
      headers.append((match.start(), match.end(), True))
      continue
    # No body follows, so this license is a footer.
    window_start = max(match.start() - _MAX_LENGTH // 2, 0)
    openings = _SMALL_PRINT_START.finditer(text, window_start, match.start())
    # The header of a short book can repeat these lines.
    starts = [m.start() for m in openings]
    starts = [n for n in starts if n > _MAX_UNMARKED_HEADER_LENGTH] or starts[-1:]
    footers.append((min(starts, default=match.start()), match.end(), False))
  return sorted(headers + footers)


def _find_spans(text: str, is_file_start: bool) -> list[tuple[int, int]]:
  """Returns the `(start, end)` of each header and footer, sorted. They may overlap."""
  markers, spans, previous_end = _find_markers(text), [], 0
  for start, end, is_header in markers:
    if is_header:
      window_start = max(previous_end, start - _MAX_LENGTH)
      if first_line := _HEADER_START.search(text, window_start, start):
        start = first_line.start()
      elif is_file_start and window_start == 0:
        start = 0
      body_start = _skip_pattern(_CREDIT_PARAGRAPH, text, end)
      spans.append((start, _skip_pattern(_BLANK_LINES, text, body_start)))
    previous_end = end
  header_starts = [start for start, _ in spans]
  for start, end, is_header in markers:
    if not is_header:
      # A footer extends to the next book, the end of the license or that of the file.
      limit = next((n for n in header_starts if n >= end), len(text))
      if last_line := _LICENSE_END.search(text, end, min(limit, end + _MAX_LENGTH)):
        limit = _skip_pattern(_BLANK_LINES, text, last_line.end())
      elif limit > end + _MAX_LENGTH:
        limit = _find_last_paragraph_end(text, start, end + _MAX_LENGTH)
      while text[max(start - 2, 0) : start] in ("\n", "\n\n"):  # Blank lines.
        start -= 1
      spans.append((start, limit))
  if is_file_start and _UNMARKED_HEADER_START.match(text):
    start, _, is_header = markers[0] if markers else (len(text), 0, False)
    if not is_header:
      end = _find_last_paragraph_end(text, 0, min(start, _MAX_UNMARKED_HEADER_LENGTH))
      spans.append((0, end))
  return sorted(spans)


def _find_last_paragraph_end(text: str, start: int, end: int) -> int:
  """Returns the end of the last paragraph in a range that mentions the project."""
  ends = (match.end() for match in _HEADER_PARAGRAPH.finditer(text, start, end))
  return _skip_pattern(_BLANK_LINES, text, max(ends, default=start))


def remove_boilerplate(chunks: Iterable[str]) -> Iterator[str]:
  """Yields one file's text without headers, credits and licenses, in bounded memory.

  The file may hold several books, other text, or no book at all.
  """
  buffer, is_file_start = "", True
  iterator = iter(chunks)
  while True:
    chunk = next(iterator, None)
    buffer += chunk or ""
    if chunk is not None and len(buffer) < 8 * _MAX_LENGTH:
      continue
    spans = _find_spans(buffer, is_file_start)
    boundary = len(buffer)
    if chunk is not None:  # The tail may belong to a span that is not complete yet.
      limit = len(buffer) - 3 * _MAX_LENGTH
      boundary = (
        buffer.rfind("\n", 0, limit) + 1 or buffer.rfind(" ", 0, limit) + 1 or limit
      )
      for start, end in reversed(spans):
        if start < boundary < end:
          boundary = start
    segments, position = [], 0
    for start, end in spans:
      if start < boundary:
        segments.append(buffer[position:start])
        position = max(position, end)
    if text := "".join(segments) + buffer[position:boundary]:
      yield text
    if chunk is None:
      return
    buffer, is_file_start = buffer[boundary:], is_file_start and not boundary

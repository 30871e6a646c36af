"""Restoring conventional spacing between the tokens of the "words" tokenizer."""

import dataclasses
import re
import unicodedata

# The Unicode blocks of scripts that put no spaces between words: Thai, Lao, Tibetan,
# Myanmar, Khmer, the Tai scripts, Balinese, Javanese, kana, Bopomofo, Han and Yi.
UNSPACED_SCRIPTS = (
  r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f"
  r"\u2e80-\u2fdf\u3005-\u3007\u3021-\u3029\u3031-\u312f\u31a0-\u31ff\u3400-\u4dbf"
  r"\u4e00-\ua4cf\ua980-\ua9ff\uaa60-\uaadf\uf900-\ufaff\uff66-\uff9f"
  r"\U0001b000-\U0001b16f\U00020000-\U0003ffff"
)
_UNSPACED = re.compile(rf"[{UNSPACED_SCRIPTS}\u3001-\u303f\uff01-\uff65]")
_NO_SPACE_BEFORE = frozenset(
  ".,;:!?%\u2030\u2026\u00b0\u2122\u00ae\u060c\u061b\u061f\u0964"
)
_NO_SPACE_AFTER = frozenset("#\u00bf\u00a1")
_CONNECTORS = frozenset("-/\\@\u2010\u2011\u2013\u2014")
# These end in "s" but are not plurals, so an apostrophe after them opens a quotation.
_NON_PLURALS = frozenset(
  {"as", "has", "his", "is", "its", "means", "reads", "says", "this", "us", "was"}
)
_ELISIONS = re.compile(r"tis|twas|twere|twill|em|til|cause|\d\ds?", re.IGNORECASE)
_DOMAINS = frozenset({"com", "org", "net", "edu", "gov"})


def _get_category(token: str) -> str:
  return unicodedata.category(token[0]) if len(token) == 1 else ""


@dataclasses.dataclass
class SpacingState:
  """Decides, from the preceding tokens alone, whether a space precedes a token.

  Attributes:
    previous: the last token, or "" at the start of a line.
    second_previous: the token before it.
    open_quotes: the quotation marks that are open in this paragraph.
    attaches_next: whether the last token binds to the next one.
  """

  previous: str = ""
  second_previous: str = ""
  open_quotes: set[str] = dataclasses.field(default_factory=set)
  attaches_next: bool = True

  def start_line(self) -> None:
    if not self.previous:  # A blank line ends the paragraph.
      self.open_quotes.clear()
    self.previous, self.second_previous, self.attaches_next = "", "", True

  def add_token(self, token: str) -> bool:
    """Updates the state, and returns whether a space precedes `token`."""
    if token in ('"', "'"):
      attaches_next = self._opens_quotation(token)
      attaches_previous = not attaches_next
      (self.open_quotes.add if attaches_next else self.open_quotes.discard)(token)
    else:
      if self.previous == "'" and _ELISIONS.fullmatch(token):
        self.open_quotes.discard("'")
      attaches_previous = self._attaches_previous(token)
      attaches_next = self._attaches_next(token)
    needs_space = not (self.attaches_next or attaches_previous)
    self.second_previous, self.previous = self.previous, token
    self.attaches_next = attaches_next
    return needs_space

  def _opens_quotation(self, mark: str) -> bool:
    if not self.previous:
      return True
    if mark in self.open_quotes:
      return False
    word = self.previous.lower()
    is_possessive = word.endswith("s") and word not in _NON_PLURALS
    is_elision = word.endswith("in") and word not in ("in", "again", "within")
    return mark == '"' or not (is_possessive or is_elision)

  def _attaches_previous(self, token: str) -> bool:
    previous, second_previous = self.previous, self.second_previous
    if previous == ":" and second_previous[-1:].isdecimal():  # 10:30
      return token[0].isdecimal() or token in _CONNECTORS
    if previous == "." and token.isalpha():  # e.g., U.S.A. and example.com
      is_initial = len(second_previous) == len(token) == 1 and second_previous.isalpha()
      if is_initial or token in _DOMAINS:
        return True
    return (
      token in _NO_SPACE_BEFORE
      or token in _CONNECTORS
      or _get_category(token) in ("Pe", "Pf")
      or (_get_category(token) == "Sc" and self._is_currency_suffix(token))
      or bool(_UNSPACED.match(token))
    )

  def _is_currency_suffix(self, token: str) -> bool:
    return token not in "$\u00a3" and self.previous[-1:].isdecimal()

  def _attaches_next(self, token: str) -> bool:
    if token in _CONNECTORS:
      return bool(self.previous) or token != "-"  # A leading hyphen is a list bullet.
    return (
      token in _NO_SPACE_AFTER
      or _get_category(token) in ("Ps", "Pi")
      or (_get_category(token) == "Sc" and not self._is_currency_suffix(token))
      or bool(_UNSPACED.match(token))
    )

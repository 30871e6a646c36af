"""Tokenizing text, and detokenizing."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from rmc_jax.data.spacing import UNSPACED_SCRIPTS, SpacingState
from rmc_jax.data.vocabulary import END, UNKNOWN
from rmc_jax.validation import check_choice

# The vocabulary file has one token per line, so whitespace characters need names.
_SPACE = "<space>"
_WHITESPACE_NAMES = {chr(c): f"<U+{c:04X}>" for c in range(0x3001) if chr(c).isspace()}
_WHITESPACE_NAMES |= {"\n": END, " ": _SPACE, "\t": "<tab>"}
_WHITESPACE_BY_NAME = {name: character for character, name in _WHITESPACE_NAMES.items()}
_STRAIGHT_QUOTES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")


@functools.cache
def _compile_word_pattern(split_unspaced: bool) -> re.Pattern[str]:
  """Matches a word with inner apostrophes, a number such as 1,000.5, or any symbol.

  With `split_unspaced`, each character of a script without spaces is a separate match,
  together with its combining marks, and so is a space between two such characters.
  """
  # \w excludes combining marks, which are the vowels of many scripts.
  marks = "".join(
    chr(c) for c in range(0x10000) if unicodedata.category(chr(c))[0] == "M"
  )
  letters, prefix = rf"[\w{marks}]+", ""
  if split_unspaced:
    unspaced = f"[{UNSPACED_SCRIPTS}]"
    letters = rf"(?:(?!{unspaced})[\w{marks}])+"
    prefix = rf"{unspaced}[{marks}]*|(?<={unspaced}) (?= *{unspaced})|"
  return re.compile(
    rf"{prefix}{letters}(?:(?:'|(?<=\d)[.,](?=\d)){letters})*|{END}|{UNKNOWN}|\S"
  )


@dataclasses.dataclass(frozen=True)
class Tokenizer:
  """Splits text into tokens. Every newline is the token `<eos>`.

  Attributes:
    tokens: "spaces" for pretokenized text, "words" to also separate punctuation, or
      "characters". The last two apply NFC normalization, and "words" replaces curly
      quotation marks with straight ones.
    lowercase: whether to convert the text to lowercase.
    split_unspaced: whether "words" splits scripts without spaces, such as Chinese,
      Japanese and Thai, into characters.
  """

  tokens: str = "spaces"
  lowercase: bool = False
  split_unspaced: bool = True

  def __post_init__(self) -> None:
    check_choice("data.tokens", self.tokens, ("spaces", "words", "characters"))

  def split(self, text: str) -> list[str]:
    """Returns the tokens of `text`."""
    if self.lowercase:
      text = text.lower()
    if self.tokens != "spaces":
      text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    if self.tokens == "characters":
      return list(map(_WHITESPACE_NAMES.get, text, text, strict=True))
    text = text.replace("\n", f" {END} ")
    if self.tokens == "spaces":
      return text.split()
    for curly, straight in _STRAIGHT_QUOTES.items():
      text = text.replace(curly, straight)
    # The first pattern is faster, and equivalent on text without such scripts.
    if (
      not self.split_unspaced or text.isascii() or not _UNSPACED_CHARACTER.search(text)
    ):
      return _compile_word_pattern(False).findall(text)
    words = _compile_word_pattern(True).findall(text)
    return [_SPACE if word == " " else word for word in words]

  def join(self, words: Iterable[str], before: str = "") -> Iterator[str]:
    """Yields the text of each token, with any leading space, to follow `before`."""
    spacing = SpacingState()

    def update_spacing(word: str) -> bool:
      if word == END:
        spacing.start_line()
      return word not in (END, _SPACE) and spacing.add_token(word)

    if self.tokens == "words":
      for word in self.split(before):
        update_spacing(word)
    for word in words:
      needs_space = update_spacing(word) if self.tokens == "words" else word != END
      needs_space &= self.tokens != "characters" and bool(before[-1:].strip())
      if self.tokens != "spaces" or word == END:
        word = _WHITESPACE_BY_NAME.get(word, word)
      yield (before := f" {word}" if needs_space else word)

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data import Tokenizer

SENTENCES = [
  '"Come in," she said. "It\'s late!"',
  'He said, "Go (now)," and left.\n"Why?"',
  "A well-known author, and/or his son\u2014nobody else.",
  "It cost $5, or 4\u20ac (20%), at 10:30 a.m. in the U.S.A. today.",
  "The sailors' boat was 'lost', he says. 'Tis true, 'Ann' said.",
  "Items:\n- one\n- two [see #3]...",
  "\u00bfQu\u00e9? \u00abOui\u00bb, write to me@example.com today.",
  "他说\uff1a\u300c你好\uff0c世界\u3002\u300d",
  "私はPythonが好きです\u3002",
  "ฉันกินข้าว เขาดื่มน้ำ",
  "나는 밥을 먹는다.",
]


def test_split_separates_punctuation():
  text = "\u201cDon\u2019t,\u201d he said: 1,000.5 (हिन्दी) <unk>.\n"
  assert " ".join(Tokenizer("words", lowercase=True).split(text)) == (
    '" don\'t , " he said : 1,000.5 ( हिन्दी ) <unk> . <eos>'
  )


@pytest.mark.parametrize(
  ("text", "expected"),
  [
    ("我用GPU训练2个\U00020000", "我 用 GPU 训 练 2 个 \U00020000"),
    ("ねこがスキー", "ね こ が ス キ ー"),
    ("กินข้าว ดี", "กิ น ข้ า ว <space> ดี"),
    ("ខ្មែរ", "ខ្ មែ រ"),
    ("나는 isn't 猫 1,000.5", "나는 isn't 猫 1,000.5"),
  ],
)
def test_split_separates_characters_of_unspaced_scripts(text, expected):
  assert Tokenizer("words").split(text) == expected.split()


@pytest.mark.parametrize("text", SENTENCES)
def test_join_restores_conventional_spacing_after_any_prompt(text):
  tokenizer = Tokenizer("words")
  tokens = tokenizer.split(text)
  chunks = list(tokenizer.join(tokens))
  assert "".join(chunks) == text
  for index in range(len(tokens)):
    prompt = "".join(chunks[:index])
    assert prompt + "".join(tokenizer.join(tokens[index:], prompt)) == text


@given(st.text())
def test_character_tokens_round_trip_and_contain_no_whitespace(text):
  tokenizer, text = Tokenizer("characters"), text + " \t\u2028\xa0\n"
  tokens = tokenizer.split(text)
  assert "".join(tokenizer.join(tokens)) == unicodedata.normalize(
    "NFC", text.replace("\ufeff", "")
  )
  assert "\n".join(tokens).split() == tokens

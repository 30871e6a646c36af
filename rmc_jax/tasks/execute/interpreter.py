"""Parses and evaluates a program's text, for the target of a prompt."""

import re

from rmc_jax.errors import UsageError
from rmc_jax.tasks.execute.programs import MEMORIZATION

_MAX_CHARACTERS = 2000
_NUMBER = "([0-9]+)"
_OPERATION = f"([-+*]){_NUMBER}|if{_NUMBER}([<>]){_NUMBER}else{_NUMBER}"
_LOOP = rf"for\[([1-9])\]x\+={_NUMBER}"


class _Scanner:
  def __init__(self, text: str) -> None:
    self.text, self.position = text, 0

  def consume(self, pattern: str, expected: str = "") -> re.Match[str] | None:
    """Consumes `pattern` if it matches. Otherwise raises if `expected` describes it."""
    match = re.compile(pattern).match(self.text, self.position)
    if match:
      self.position = match.end()
    elif expected:
      actual = (
        repr(self.text[self.position :]) if self.text[self.position :] else "the end"
      )
      raise UsageError(
        f"malformed program: expected {expected} at character {self.position + 1} of "
        f"{self.text!r}, but found {actual}"
      )
    return match

  def expect(self, pattern: str, expected: str) -> tuple[str, ...]:
    match = self.consume(pattern, expected)
    return match.groups() if match else ()


def _apply_operation(scanner: _Scanner, value: int, is_loop: bool) -> int:
  if is_loop:
    count, step = scanner.expect(_LOOP, "for[K]x+=B, with K from 1 to 9")
    return value + int(count) * int(step)
  sign, operand, b, comparison, c, d = scanner.expect(
    _OPERATION, "+B, -B, *B or ifB<CelseD"
  )
  if sign:
    return value * int(operand) if sign == "*" else value + int(sign + operand)
  return (
    value if (int(b) < int(c) if comparison == "<" else int(b) > int(c)) else int(d)
  )


def evaluate_program(task: str, text: str, extra_digits: int) -> str:
  """Returns the result of `text`, whose longest literal sets the modulus."""
  if len(text) > _MAX_CHARACTERS:
    raise UsageError(
      f"a program may have at most {_MAX_CHARACTERS} characters, got {len(text)}"
    )
  scanner = _Scanner(text)
  if task in MEMORIZATION:
    scanner.expect(_NUMBER, "a digit")
    scanner.expect(r"\Z", "a digit")
    return {"copy": text, "reverse": text[::-1], "double": text * 2}[task]
  loops = [bool(scanner.consume("x="))]
  while scanner.consume(r"\("):
    loops.append(bool(scanner.consume("x=")))
  value = int(scanner.expect(_NUMBER, "a number or (")[0])
  while loops:
    value = _apply_operation(scanner, value, loops.pop())
    if loops:
      scanner.expect(r"\)", ")")
  scanner.expect(r"\Z", "the end (a chain needs parentheses, as in (1+2)+3)")
  length = max(map(len, re.findall(_NUMBER, text)))
  return str(value % 10 ** (length + extra_digits))

"""Samples programs and their answers on the device, in Sonnet's example grammar.

A number is a little-endian array of decimal digits, so it is exact at any length. Text
has a fixed, padded field for every alternative, and is then compacted.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rmc_jax.tasks.execute.symbols import END, PAD, encode
from rmc_jax.validation import check_choice, check_size

_ADD, _SUBTRACT, _MULTIPLY, _IF, _FOR = range(5)
_OPERATORS = np.array([encode(t, 9) for t in ("+", "-", "*", "if", "for[0]x+=")])
_LOOP_COUNT_INDEX = 4  # Of the iteration count in "for[0]x+=".
_OPERATIONS = {
  "addition": (_ADD,),
  "control": (_IF, _FOR),
  "program": (_ADD, _SUBTRACT, _MULTIPLY, _IF, _FOR),
}
MEMORIZATION = ("copy", "reverse", "double")
TASKS = (*_OPERATIONS, *MEMORIZATION)


class Example(NamedTuple):
  """Symbols, followed by padding.

  Attributes:
    program: the text.
    answer: its result's digits, and then the end symbol.
  """

  program: jax.Array
  answer: jax.Array


def _concatenate_compact(segments: list[Any], size: int) -> jax.Array:
  """Concatenates symbols, and moves all padding to the end."""
  symbols = jnp.concatenate([jnp.ravel(segment) for segment in segments]).astype(
    jnp.int32
  )
  used = symbols != PAD
  indices = jnp.where(used, used.cumsum() - 1, size)
  return jnp.full(size, PAD, jnp.int32).at[indices].set(symbols, mode="drop")


def _mask_rows(mask: Any, symbols: Any) -> jax.Array:
  """Replaces the rows of `symbols` with padding where `mask` is false."""
  return jnp.where(mask[:, None], symbols, PAD)


def _multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
  """Returns the digits of (a * b + c) % 10**len(a). `c` may hold any integers."""
  shifts = np.arange(len(a))[:, None] - np.arange(len(a))
  columns = (jnp.where(shifts >= 0, b[shifts], 0) * a).sum(1) + c

  def propagate_carry(
    carry: jax.Array, column: jax.Array
  ) -> tuple[jax.Array, jax.Array]:
    return jnp.divmod(column + carry, 10)

  return jax.lax.scan(propagate_carry, jnp.zeros((), columns.dtype), columns)[1]


@dataclasses.dataclass(frozen=True)
class Programs:
  """The distribution of one task's programs, up to a maximum difficulty.

  Attributes:
    task: one of `TASKS`.
    length: the maximum number of digits in a literal.
    nesting: the maximum number of operations. The memorization tasks ignore it.
    extra_digits: results are taken modulo 10 ** (the literals' length + this).
  """

  task: str
  length: int
  nesting: int
  extra_digits: int = 1

  def __post_init__(self) -> None:
    check_choice("task", self.task, TASKS)
    check_size("data.length", self.length)
    check_size("data.nesting", self.nesting)
    check_size("data.extra_digits", self.extra_digits, 0)

  @property
  def program_size(self) -> int:
    """The length of the longest program."""
    if self.task in MEMORIZATION:
      return self.length
    sizes = {_IF: 3 * self.length + 7, _FOR: self.length + 11}
    longest = max(sizes.get(kind, self.length + 1) for kind in _OPERATIONS[self.task])
    return self.length + self.nesting * (longest + 2) - 2

  @property
  def answer_size(self) -> int:
    """The length of the longest answer, including the end symbol."""
    if self.task in MEMORIZATION:
      return self.length * (1 + (self.task == "double")) + 1
    return self.length + self.extra_digits + 1

  def sample_example(
    self, key: jax.Array, length: Any = None, nesting: Any = None, density: Any = None
  ) -> Example:
    """Samples one example. `length` and `nesting` may be traced.

    A `density` in (0, 1] makes the arithmetic easier. Each digit except a
    literal's first is kept with that probability and is otherwise 0, loops count up to
    9 times its square, and conditions are half as likely as other operations.
    """
    length = self.length if length is None else length
    nesting = self.nesting if nesting is None else nesting
    literal_key, choice_key = jax.random.split(key)
    digit_positions = jnp.arange(self.length + self.extra_digits)
    count = 1 if self.task in MEMORIZATION else 1 + 3 * self.nesting
    literals = jax.random.randint(
      literal_key,
      (count, len(digit_positions)),
      (digit_positions == length - 1).astype(int),
      10,
    )
    literals *= digit_positions < length
    if density is not None:
      keep_mask = jax.random.bernoulli(
        jax.random.fold_in(key, 2), density, literals.shape
      )
      literals *= keep_mask | (digit_positions == length - 1)
    texts = jnp.where(digit_positions < length, literals, PAD)[:, ::-1]
    if self.task in MEMORIZATION:
      program = [texts]
      answer = [texts[:, ::-1]] if self.task == "reverse" else [texts]
      answer *= 1 + (self.task == "double")
    else:
      choices = self._sample_operations(choice_key, density)
      program, digits = self._chain_operations(choices, literals, texts, nesting)
      digits *= digit_positions < length + self.extra_digits
      is_significant = (
        digit_positions <= jnp.where(digits > 0, digit_positions, 0).max()
      )
      answer = [jnp.where(is_significant, digits, PAD)[::-1]]
    return Example(
      _concatenate_compact(program, self.program_size),
      _concatenate_compact([*answer, END], self.answer_size),
    )

  def _sample_operations(self, key: jax.Array, density: Any) -> tuple[jax.Array, ...]:
    """Returns each operation's kind, iteration count, and 1 if it compares with >."""
    allowed, max_iterations = _OPERATIONS[self.task], 9
    if density is not None:
      allowed += tuple(kind for kind in allowed if kind != _IF)
      max_iterations *= density**2
    uniform_samples = jax.random.uniform(key, (3, self.nesting), jnp.float32)
    limits = jnp.array([len(allowed), max_iterations, 2])
    kind_indices, repeats, greater = jnp.int32(uniform_samples * limits[:, None])
    return jnp.array(allowed)[kind_indices], 1 + repeats, greater

  def _chain_operations(
    self, choices: Any, literals: jax.Array, texts: jax.Array, nesting: Any
  ) -> tuple[list[Any], jax.Array]:
    """Returns the text and value of the operations. Each has three operand literals."""
    (kinds, repeats, greater), levels = choices, jnp.arange(self.nesting)
    used, is_if = levels < nesting, kinds == _IF
    b, c, d = texts[1:].reshape(3, self.nesting, -1)
    operators = jnp.asarray(_OPERATORS)[kinds]
    operators = operators.at[:, _LOOP_COUNT_INDEX].add(repeats * (kinds == _FOR))
    comparisons = jnp.asarray(encode("<>"))[greater, None]
    before = [
      _mask_rows(kinds == _FOR, encode("x=")),
      _mask_rows(levels > 0, encode("(")),
    ]
    after = [_mask_rows(levels > 0, encode(")")), operators, b]
    after += [
      _mask_rows(is_if, segment) for segment in (comparisons, c, encode("else"), d)
    ]
    opening, closing = (
      _mask_rows(used, jnp.hstack(segments)) for segments in (before, after)
    )

    def apply_operation(a: jax.Array, operation: Any) -> tuple[jax.Array, None]:
      kind, used, repeat, greater, (b, c, d) = operation
      one = jnp.zeros_like(a).at[0].set(1)
      leading_difference = jnp.where(b != c, jnp.arange(len(a)), 0).max()
      condition = (b - c)[leading_difference] * (2 * greater - 1) > 0
      factor = jnp.stack([one, one, b, one * condition, one])[kind]
      term = jnp.stack([b, -b, 0 * b, d * ~condition, repeat * b])[kind]
      return jnp.where(used, _multiply_add(a, factor, term), a), None

    operands = tuple(literals[1:].reshape(3, self.nesting, -1))
    value, _ = jax.lax.scan(
      apply_operation, literals[0], (kinds, used, repeats, greater, operands)
    )
    return [opening[::-1], texts[0], closing], value

"""The functions that an export contains, in a form that every format can convert."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax

from rmc_jax.config.limits import MAX_SEQUENCE_LENGTH
from rmc_jax.errors import UsageError
from rmc_jax.runs.weights import flatten_params
from rmc_jax.train.protocols import (
  Exportable,
  StepPredictor,
  find_protocol,
  get_step_input_shape,
  require_protocol,
)
from rmc_jax.train.task import Task
from rmc_jax.typing import PyTree
from rmc_jax.validation import check_size


@dataclasses.dataclass(frozen=True)
class Program:
  """A batched function with its parameters as constants.

  Attributes:
    name: the stem of its file.
    function: takes and returns arrays in dicts, lists and tuples only.
    arguments: each argument's `ShapeDtypeStruct`s by its name, in order. The dimension
      "batch" is symbolic, and "time" may be.
    result_names: a name for each element of the result, or one for all of it.
  """

  name: str
  function: Callable[..., Any]
  arguments: dict[str, PyTree]
  result_names: tuple[str, ...]


def name_leaves(trees: Mapping[str, PyTree]) -> dict[str, Any]:
  """Returns the leaves of `trees` in order, under names such as "inputs.lengths"."""
  return collections.OrderedDict(  # JAX would sort the keys of a dict.
    (path.replace("/", "."), leaf)
    for name, tree in trees.items()
    for path, leaf in flatten_params({name: tree}).items()
  )


def _to_builtin_containers(tree: PyTree) -> PyTree:
  """Replaces each NamedTuple or dataclass, which only its own module can rebuild."""
  if tree is None or jax.tree_util.all_leaves([tree]):
    return tree
  if type(tree) in (list, tuple):
    return type(tree)(map(_to_builtin_containers, tree))
  children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
  return {
    jax.tree_util.keystr(path, simple=True): _to_builtin_containers(child)
    for path, child in children
  }


def _make_program(
  name: str,
  function: Callable[..., Any],
  examples: dict[str, PyTree],
  result_names: tuple[str, ...],
  batch: Any,
) -> Program:
  """Returns the program of `function`, given one example's shapes for each argument."""
  template = tuple(examples.values())

  # Tasks may use the batch size as an integer, so they are traced for one example.
  def apply_to_example(*arguments: PyTree) -> PyTree:
    arrays = flatten_params(arguments)
    leaves = [arrays[path][None] for path in flatten_params(template)]
    results = function(*jax.tree.unflatten(jax.tree.structure(template), leaves))
    return _to_builtin_containers(jax.tree.map(lambda result: result[0], results))

  arguments = {
    name: jax.tree.map(
      lambda leaf: jax.ShapeDtypeStruct((batch, *leaf.shape), leaf.dtype),
      _to_builtin_containers(example),
    )
    for name, example in examples.items()
  }
  return Program(name, jax.vmap(apply_to_example), arguments, result_names)


def _set_length(sequence: PyTree, length: Any) -> PyTree:
  """Sets T in each leaf [T, ...]. A scalar, such as a length, has no T."""
  if len({leaf.shape[0] for leaf in jax.tree.leaves(sequence) if leaf.shape}) > 1:
    raise UsageError(
      "to change the length, each array of input_shape must be [T, ...] with the same "
      f"T, or a scalar, got {jax.tree.map(lambda leaf: leaf.shape, sequence)}"
    )
  return jax.tree.map(
    lambda x: x.update(shape=(length, *x.shape[1:])) if x.shape else x, sequence
  )


def make_programs(task: Task, params: PyTree, length: int | None) -> list[Program]:
  """Returns "predict", and "predict_step" if the task has it."""
  predictor: Exportable = require_protocol(task, Exportable)
  batch, time = jax.export.symbolic_shape("batch, time")
  inputs = predictor.input_shape()
  if length is not None:
    check_size("length", length, 1, MAX_SEQUENCE_LENGTH)
    inputs = _set_length(inputs, length)
  elif getattr(task, "has_variable_length", False):
    inputs = _set_length(inputs, time)

  def bind_params(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: method(jax.tree.map(jax.numpy.asarray, params), *args)

  predict = bind_params(predictor.predict)
  programs = [
    _make_program("predict", predict, {"inputs": inputs}, ("outputs",), batch)
  ]
  if stepper := find_protocol(task, StepPredictor):
    state = jax.eval_shape(
      lambda: jax.tree.map(operator.itemgetter(0), stepper.first_state(1))
    )
    examples = {"state": state, "inputs": get_step_input_shape(task)}
    step, names = bind_params(stepper.predict_step), ("next_state", "outputs")
    programs.append(_make_program("predict_step", step, examples, names, batch))
  return programs

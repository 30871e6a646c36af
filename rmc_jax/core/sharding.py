"""Runs code that is written for unsharded arrays on explicit and manual mesh axes."""

from collections.abc import Callable
from typing import Any

import jax


def cast_to_varying(tree: Any, other: Any) -> Any:
  """Marks `tree` as varying over each `shard_map` axis that it or `other` varies over.

  A scan's carry must have one type, but an initial state is a constant. Casting the
  parameters too puts their gradients' `psum` outside the scan.
  """

  def get_axes(leaf: jax.Array) -> frozenset[str]:
    return jax.typeof(leaf).manual_axis_type.varying

  axes = frozenset().union(*map(get_axes, jax.tree.leaves((tree, other))))
  return jax.tree.map(
    lambda leaf: jax.lax.pcast(
      leaf, tuple(sorted(axes - get_axes(leaf))), to="varying"
    ),
    tree,
  )


def call_with_auto_axes(
  function: Callable[..., Any], out_specs: Any, *args: Any
) -> Any:
  """Calls `function` with the explicit mesh axes of `args` left to the compiler.

  Args:
    function: a function of `args`.
    out_specs: a `PartitionSpec` for each result, as a pytree prefix.
    *args: pytrees of arrays. If none is on an explicit mesh, this is a plain call.
  """
  meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args))
  mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
  if mesh is None:
    return function(*args)

  @jax.jit  # An abstract mesh is enough only while tracing.
  def call_on_mesh(*args: Any) -> Any:
    with jax.sharding.use_abstract_mesh(mesh):
      return jax.sharding.auto_axes(
        function, axes=mesh.explicit_axes, out_sharding=out_specs
      )(*args)

  return call_on_mesh(*args)

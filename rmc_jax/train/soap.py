"""SOAP (Vyas et al. 2024, arXiv:2409.11321) as an Optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

# The left and the right matrix. Each is None if its dimension exceeds `max_side`.
Pair = tuple[jax.Array | None, jax.Array | None]


class Moments(NamedTuple):
  """One parameter's state. The last two fields are None if it uses Adam.

  Attributes:
    first: the momentum, in the parameter's own basis.
    second: the mean square of the gradient, in the eigenbasis.
    covariances: running means of G Gᵀ and Gᵀ G.
    bases: their eigenvectors, as columns.
  """

  first: jax.Array
  second: jax.Array
  covariances: Pair | None
  bases: Pair | None


class SoapState(NamedTuple):
  step: jax.Array
  moments: Any


def _project(bases: Pair, x: jax.Array) -> jax.Array:
  left, right = bases
  x = x if left is None else left.T @ x
  return x if right is None else x @ right


def _project_back(bases: Pair, x: jax.Array) -> jax.Array:
  left, right = bases
  x = x if left is None else left @ x
  return x if right is None else x @ right.T


def _refresh_bases(moments: Moments) -> Moments:
  """Recomputes the eigenbases, and rotates the second moment into them."""
  if moments.covariances is None or moments.bases is None:
    return moments
  bases = jax.tree.map(lambda c: jnp.linalg.eigh(c)[1], moments.covariances)
  # Variances transform by the squared rotation, which also undoes any reordering.
  rotations = jax.tree.map(
    lambda old, new: jnp.square(old.T @ new), moments.bases, bases
  )
  return moments._replace(second=_project(rotations, moments.second), bases=bases)


def scale_by_soap(
  b1: float = 0.95,
  b2: float = 0.99,
  eps: float = 1e-8,
  refresh_every: int = 25,
  mask: Callable[[Any], Any] | None = None,
  max_side: int = 1536,
) -> optax.GradientTransformation:
  """Adam in the eigenbasis of each matrix's two gradient covariances.

  The basis starts as the identity, because that of a few gradients is mostly
  rounding noise. Chain it with `optax.scale_by_learning_rate`.

  Args:
    b1: the decay rate of the first moment.
    b2: the decay rate of the second moment and of the covariances.
    eps: added to the root mean square.
    refresh_every: updates between eigendecompositions.
    mask: maps the parameters to a tree that is false for matrices to leave to plain
      Adam, such as an embedding. Other ranks always get Adam.
    max_side: a larger dimension keeps the identity as its basis, since the time of an
      eigendecomposition grows cubically.

  Returns:
    A transformation whose update is `L (Lᵀ M R / (√V + eps)) Rᵀ`, for the eigenbases L
    and R, the first moment M of the gradient G, and the second moment V of `Lᵀ G R`.

  Example:
    >>> optimizer = optax.chain(scale_by_soap(), optax.scale_by_learning_rate(3e-3))
    >>> state = optimizer.init({"kernel": jnp.ones((4, 3))})
  """

  def init(params: Any) -> SoapState:
    def init_moments(param: jax.Array, is_selected: bool = True) -> Moments:
      zeros = jnp.zeros_like(param), jnp.zeros_like(param)
      if param.ndim != 2 or not is_selected:
        return Moments(*zeros, None, None)
      left, right = (
        jnp.eye(side, dtype=param.dtype) if side <= max_side else None
        for side in param.shape
      )
      return Moments(*zeros, jax.tree.map(jnp.zeros_like, (left, right)), (left, right))

    moments = jax.tree.map(init_moments, params, *([mask(params)] if mask else []))
    return SoapState(jnp.zeros((), jnp.int32), moments)

  def update(grads: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
    del params
    step = state.step + 1

    def update_moments(grad: jax.Array, old: Moments) -> Moments:
      first, covariances = b1 * old.first + (1 - b1) * grad, None
      if old.covariances and old.bases:
        left, right = (
          None if mean is None else b2 * mean + (1 - b2) * (rows @ rows.T)
          for mean, rows in zip(old.covariances, (grad, grad.T), strict=True)
        )
        covariances, grad = (left, right), _project(old.bases, grad)
      second = b2 * old.second + (1 - b2) * jnp.square(grad)
      return Moments(first, second, covariances, old.bases)

    def compute_direction(_: jax.Array, new: Moments) -> jax.Array:
      first = new.first / (1 - b1**step)
      scale = jnp.sqrt(new.second / (1 - b2**step)) + eps
      if new.bases is None:
        return first / scale
      return _project_back(new.bases, _project(new.bases, first) / scale)

    # An accelerator's default precision is too low for the rotations.
    with jax.default_matmul_precision("highest"):
      moments = jax.tree.map(update_moments, grads, state.moments)
      updates = jax.tree.map(compute_direction, grads, moments)
      moments = jax.lax.cond(
        step % refresh_every == 0,
        lambda: jax.tree.map(lambda _, m: _refresh_bases(m), grads, moments),
        lambda: moments,
      )
    return updates, SoapState(step, moments)

  return optax.GradientTransformation(init, update)

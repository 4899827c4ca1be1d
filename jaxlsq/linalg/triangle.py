"""Rows reduce to a triangle: the R of the QR factorisation of `[J | r]`.

A block of rows gives a `Factor` or a `Gram`; either merges with its like, and the last one left
becomes the `Triangle` that solvers see.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import cholesky, matvec, qr_factor, solve_upper
from jaxlsq.linalg.gram import gram


@jax.tree_util.register_static
class Route(enum.Enum):
    """How rows are factored, from fastest to safest."""

    NORMAL = "normal"
    QR = "qr"
    SVD = "svd"


class Triangle(NamedTuple):
    """`|J d - r|^2 = |factor d - projection|^2 + leftover` for every step d."""

    factor: Array
    projection: Array
    leftover: Array


class Factor(NamedTuple):
    matrix: Array

    def merge(self, other: "Factor") -> "Factor":
        # Refactoring keeps the condition number; adding Gram matrices would square it.
        return Factor(qr_factor(jnp.concatenate([self.matrix, other.matrix])))

    def triangle(self, size: int) -> Triangle:
        top, bottom = self.matrix[:size], self.matrix[size:, size:]
        return Triangle(top[:, :size], top[:, size:], jnp.sum(bottom**2, axis=0))


class Gram(NamedTuple):
    """Only the upper triangle of `matrix` is meaningful."""

    matrix: Array

    def merge(self, other: "Gram") -> "Gram":
        return Gram(self.matrix + other.matrix)

    def triangle(self, size: int) -> Triangle:
        factor = cholesky(self.matrix[:size, :size])
        projection = solve_upper(factor, self.matrix[:size, size:], transposed=True)
        leftover = jnp.diagonal(self.matrix)[size:] - jnp.sum(projection**2, axis=0)
        return Triangle(factor, projection, jnp.maximum(leftover, 0))

    def squares(self, combination: Array) -> Array:
        """The squared length of this combination of the columns."""
        both_sides = jnp.triu(self.matrix) + jnp.triu(self.matrix, 1)
        return jnp.maximum(jnp.sum(combination * matvec(both_sides, combination)), 0)


def reduce_columns(columns: Array, route: Route) -> Factor | Gram:
    """Reduce one block, given as the transpose of `[J | r]`."""
    if route is not Route.NORMAL:
        return Factor(qr_factor(columns.T))
    return Gram(gram(columns))


def merge(a: Any, b: Any) -> Any:
    """Two blocks' results as one: parts with a `merge` method use it, plain arrays add."""
    return jax.tree.map(
        lambda left, right: left.merge(right) if hasattr(left, "merge") else left + right,
        a,
        b,
        is_leaf=lambda node: hasattr(node, "merge"),
    )


def merged(part: Callable[[Array], Any], count: Any) -> Any:
    """`part(index)` for each index up to `count`, merged in one compiled loop."""
    visit = jax.jit(part)
    shapes = visit.eval_shape(jnp.int32(0))
    empty = jax.tree.map(lambda spec: jnp.zeros(spec.shape, spec.dtype), shapes)
    return lax.fori_loop(0, count, lambda at, total: merge(total, visit(jnp.int32(at))), empty)


def column_norms(factor: Array) -> Array:
    return jnp.sqrt(jnp.sum(factor**2, axis=0))


def nonzero(scale: Array) -> Array:
    """`scale` made safe to divide by."""
    return jnp.where(scale > 0, scale, 1)


def damped(factor: Array, projection: Array, damping: Array) -> tuple[Array, Array]:
    """The factor and projection once the rows `diag(damping) d = 0` are added."""
    size = len(damping)
    rows = jnp.concatenate([factor, projection[:, None]], axis=1)
    added = jnp.eye(size, size + 1, dtype=factor.dtype) * damping[:, None]
    merged = qr_factor(jnp.concatenate([rows, added]))
    return merged[:size, :size], merged[:size, size]

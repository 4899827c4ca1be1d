"""Cross-validation of linear models without refitting.

Each fold reduces to a triangle once. The others' triangles merge into its training set, and its
own gives the held-out error. A model that is the leading columns of another shares them all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import epsilon, matmul, matvec
from jaxlsq.linalg.inverse import invert
from jaxlsq.linalg.triangle import Factor, Route
from jaxlsq.problem.problem import Problem, Tally


class Nested(NamedTuple):
    """One entry for each model."""

    theta: Array
    root: Array
    rank: Array
    rss: Array


@jax.jit
def validated(problem: Problem, folds: Array, sizes: Array) -> tuple[Nested, Array]:
    """The fits to every row, and the held-out sum of squares by fold and model.

    That is NaN where a fold holds rows without which a parameter is undetermined.
    """

    def merged(total: Factor, fold: Factor) -> tuple[Factor, Factor]:
        return total.merge(fold), total

    empty = Factor(jnp.zeros_like(folds[0]))
    total, before = lax.scan(merged, empty, Factor(folds))
    _, after = lax.scan(merged, empty, Factor(folds), reverse=True)
    others = jax.vmap(Factor.merge)(before, after).matrix
    training, scored = (jnp.concatenate([total.matrix[None], part]) for part in (others, folds))
    fits = lax.map(lambda pair: _nested(problem, pair[0], pair[1], sizes), (training, scored))
    whole = jax.tree.map(lambda leaf: leaf[0], fits)
    return whole, jnp.where(fits.rank[1:] < whole.rank, jnp.nan, fits.rss[1:])


def _nested(problem: Problem, training: Array, scored: Array, sizes: Array) -> Nested:
    zeros = jnp.zeros_like(training[0, 1:])
    tally = problem.penalized(Tally(Factor(training), zeros[0]), zeros)
    factor, projection, _ = tally.reduced.triangle(len(zeros))

    def leading(size: Array) -> Nested:
        inverse = invert(factor, projection[:, 0], Route.SVD, jnp.arange(len(zeros)) >= size)
        theta = matvec(inverse.root, inverse.explained)
        residuals = scored[:, -1] - matvec(scored[:, :-1], theta)
        return Nested(theta, inverse.root, inverse.rank, jnp.sum(residuals**2))

    return lax.map(leading, sizes)


def left_out(problem: Problem, theta: Array, rows: Any, fits: Nested) -> Array:
    """The squared residual of each row and model, had the row not been fitted: r / (1 - h).

    NaN where the leverage h is too near 1 for that.
    """
    matrix, _ = problem.local_rows(rows, theta)
    residuals = matrix[-1] - matmul(fits.theta, matrix[:-1])
    spare = 1 - lax.map(lambda root: jnp.sum(matmul(root.T, matrix[:-1]) ** 2, axis=0), fits.root)
    return jnp.where(spare > epsilon(spare) ** 0.4, (residuals / spare) ** 2, jnp.nan).T

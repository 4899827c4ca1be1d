"""Carrying the parameters' uncertainty to functions of them, to first order.

A gradient is multiplied by the covariance's root, in the basis that the fit was solved in. The
covariance itself would square the cancellation between terms.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.inference.estimate import Estimate
from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon, matmul, mixed, sum_of_squares
from jaxlsq.linalg.triangle import column_norms, nonzero
from jaxlsq.problem.block import per_row
from jaxlsq.problem.problem import Problem


class Point(NamedTuple):
    """The part of an estimate that predictions and their errors depend on."""

    theta: Array
    root: Array | None = None
    null: Array | None = None
    norms: Array | None = None
    stderr: Array | None = None

    @staticmethod
    def of(estimate: Estimate) -> "Point":
        return Point(estimate.theta, estimate.root, estimate.null, estimate.norms, estimate.stderr)


def response(problem: Problem, point: Point, x: Array) -> Array:
    return problem.form.loss.response(problem.predict(point.theta, x))


class Band(NamedTuple):
    point: Point
    critical: Any  # the half-width, in standard errors
    noise: Any  # the standard deviation of a new row of unit weight; zero for the curve itself


def band_ends(problem: Problem, band: Band, x: Array, sigma: Any = 1) -> tuple[Array, Array]:
    """`sigma` is each new row's noise, relative to a row of unit weight."""
    point = band.point
    assert point.root is not None
    prediction, columns = problem.linearize(point.theta, x)
    gradients = jnp.concatenate([part.reshape(len(part), -1) for part in columns])
    variance = sum_of_squares(mixed(gradients, point.root))
    variance = jnp.where(undetermined(point, gradients), jnp.inf, variance)
    noise = band.noise * per_row(jnp.asarray(sigma), prediction)
    reach = band.critical * jnp.hypot(jnp.sqrt(variance).reshape(prediction.shape), noise)
    # Symmetric in the model's own output, so that a probability stays within [0, 1].
    response = problem.form.loss.response
    return response(prediction - reach), response(prediction + reach)


def derived_error(problem: Problem, estimate: Estimate, gradients: Array) -> Array:
    """The standard error that goes with each column of gradients in the user's parameters."""
    root = estimate.root if estimate.user_root is None else estimate.user_root
    assert root is not None
    error = column_norms(matmul(root.T, gradients))
    loose = jnp.where(jnp.isinf(estimate.stderr)[:, None], gradients, 0)
    loose = matmul(basis_matrix(problem, estimate.theta).T, loose)
    return jnp.where(undetermined(Point.of(estimate), loose), jnp.inf, error)


def undetermined(point: Point, gradients: Array) -> Array:
    """Whether each column of gradients has a part along a direction that the data cannot see."""
    assert point.norms is not None
    assert point.stderr is not None
    if point.null is None:  # many fits do not keep these directions, so none can be ruled out
        return jnp.any(jnp.isinf(point.stderr)) & jnp.any(gradients != 0, axis=0)
    size = column_norms(gradients / nonzero(point.norms)[:, None])
    unseen = column_norms(matmul(point.null.T, gradients)) > epsilon(size) ** 0.5 * size
    # A column of zeros gives no scale to judge by, so any use of its parameter counts.
    unused = (point.norms == 0) & jnp.any(point.null != 0, axis=1)
    return unseen | jnp.any(unused[:, None] & (gradients != 0), axis=0)


def basis_matrix(problem: Problem, theta: Array) -> Array:
    """The map from `theta` to the user's parameters."""
    matrix = problem.to_user()
    return jnp.eye(len(theta), dtype=theta.dtype) if matrix is None else twofold.rounded(matrix)

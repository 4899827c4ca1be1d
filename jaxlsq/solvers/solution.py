"""What every solver returns, and the one test of whether a point is a solution."""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon
from jaxlsq.linalg.inverse import Inverse, shortening, trustworthy
from jaxlsq.linalg.triangle import Route, Triangle, column_norms
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.problem.moments import Moments
from jaxlsq.problem.problem import Problem


class Status(enum.IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    PLATEAU = 3
    DIVERGED = 4
    NOT_FINITE = 5
    ILL_CONDITIONED = 6
    SEPARATED = 7
    TOO_FEW_ROWS = 8
    UNDETERMINED = 9  # only among many fits, where no warning can say so


RUNNING = -1


class Solution(NamedTuple):
    theta: Array
    values: Array  # theta in the user's coordinates
    to_user: Array | None  # the map between the two, where they differ
    inverse: Inverse | None  # None where there are too many parameters to form it
    held: Array  # on an active bound
    cost: Array  # any penalty included
    moments: Moments
    status: Array
    steps: Array
    history: Array | None
    setting: Any  # of the loss, as it ended
    path: Array | None = None  # theta at each step, where that was asked for
    unweighted: Array | None = None  # the plain sum of squared residuals, where that is known


def first_status(*cases: tuple[Any, Any], otherwise: Any) -> Array:
    """The status of the first case whose condition holds."""
    status = jnp.asarray(otherwise, jnp.int32)
    for condition, value in reversed(cases):
        status = jnp.where(condition, jnp.asarray(value, jnp.int32), status)
    return status


def residual_norm(triangle: Triangle) -> Array:
    return jnp.sqrt(jnp.sum(triangle.projection**2) + jnp.sum(triangle.leftover))


def rounding_floor(moments: Moments, norms: Array, theta: Array) -> Array:
    """The size of the rounding error in the residuals, from y and from the model's terms.

    A `theta` with a column for each right-hand side gives one size for each.
    """
    squares = moments.squares if theta.ndim == 1 else moments.squares_by_output
    return epsilon(theta) * (jnp.sqrt(squares) + column_norms((norms * theta.T).T))


def nearly_stationary(offset: Array, residual: Array, floor: Array) -> Array:
    """The loosest test that a point must pass to be called a solution.

    `offset` is the length of the part of the residuals that the parameters could still explain
    (Bates and Watts, 1981). It depends on no unit or origin.
    """
    return offset <= epsilon(offset) ** 0.4 * residual + 1e2 * floor


def judged(problem: Problem, solution: Solution, route: Route, floor: Array) -> Solution:
    """Withdraw a claim of success that the Jacobian does not support."""
    assert solution.inverse is not None
    inverse, cost = solution.inverse, solution.cost
    exact = jnp.abs(cost) <= (1e2 * floor) ** 2
    # A vanishing amplitude on its bound rightly leaves its term's other parameters without effect.
    excused = exact | jnp.any(solution.held & problem.form.linear & (solution.theta == 0))
    flat = jnp.any((inverse.norms == 0) & ~problem.form.linear & ~solution.held) & ~excused
    separated = (problem.form.loss.name == "logistic") & (cost < epsilon(cost) ** 0.5)
    # Only outcomes that are all 0 or 1 have a sum equal to their sum of squares.
    moments = solution.moments
    separated &= moments.squares >= 0.999999 * jnp.sum(moments.weight * moments.mean)
    status = first_status(
        (solution.status == Status.NOT_FINITE, Status.NOT_FINITE),
        (solution.status == Status.DIVERGED, Status.DIVERGED),
        (separated, Status.SEPARATED),
        (~trustworthy(inverse, route), Status.ILL_CONDITIONED),
        ((solution.status != Status.OUT_OF_STEPS) & flat, Status.PLATEAU),
        otherwise=solution.status,
    )
    return solution._replace(status=status)


def in_user_terms(
    problem: Any, theta: Twofold, shorten: Inverse | None
) -> tuple[Array, Array, Any]:
    """A solution's first three fields, moved to the minimum-norm solution if asked."""
    to_user = problem.to_user()
    matrix = None if to_user is None else twofold.rounded(to_user)

    def converted(theta: Twofold) -> Array:
        if to_user is None:
            return twofold.rounded(theta)
        return twofold.rounded(twofold.total(twofold.multiply(to_user, theta), [1]))

    if shorten is not None and shorten.null is not None:
        theta = twofold.add(theta, twofold.exact(shortening(shorten, converted(theta), matrix)))
    return twofold.rounded(theta), converted(theta), matrix

"""Variable projection: the linear parameters that are best for the nonlinear ones.

Golub and Pereyra, "The differentiation of pseudo-inverses and nonlinear least squares problems
whose variables separate" (1973), with Kaufman's simplified Jacobian (1975).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.linalg.dense import matvec, solve_upper
from jaxlsq.linalg.triangle import Gram, Route, column_norms, damped, nonzero
from jaxlsq.problem.block import Block
from jaxlsq.problem.problem import Problem, Tally
from jaxlsq.solvers.rows import Rows
from jaxlsq.solvers.subproblem import least_damping


def project(
    rows: Rows, problem: Problem, theta: Array, route: Route = Route.QR
) -> tuple[Array, Array]:
    """`theta` with its linear parameters solved for (and put within bounds), and its cost."""
    return _solved(problem, theta, rows.reduce(_linear_tally, problem, theta, route))


def _linear_tally(block: Block, problem: Problem, theta: Array, route: Route) -> Tally:
    # From zero, since wild linear values would drown the data in rounding error.
    origin = jnp.where(problem.form.linear, 0, theta)
    return problem.tally(block, origin, route, problem.form.linear_leaves)


@jax.jit
def _solved(problem: Problem, theta: Array, tally: Tally) -> tuple[Array, Array]:
    linear = np.flatnonzero(problem.form.linear)
    origin = jnp.where(problem.form.linear, 0, theta)
    triangle = problem.penalized(tally, origin, linear).reduced.triangle(len(linear))
    norms, projection = nonzero(column_norms(triangle.factor)), triangle.projection[:, 0]
    damping = jnp.full_like(norms, 1e3 * least_damping(theta))
    system = (triangle.factor / norms, projection)
    # A Gram matrix that needs the damping has failed already.
    solved = (
        solve_upper(*(system if isinstance(tally.reduced, Gram) else damped(*system, damping)))
        / norms
    )
    theta = problem.clip(theta.at[linear].set(solved))
    unexplained = projection - matvec(triangle.factor, theta[linear])
    return theta, triangle.leftover[0] + jnp.sum(unexplained**2)

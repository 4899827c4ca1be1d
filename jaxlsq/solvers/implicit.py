"""Derivatives of a fit, by the implicit function theorem.

At a solution the cost's gradient is zero, and stays zero as the inputs change. That gives the
solution's derivative from the cost's full Hessian, however the solution was found. It is solved
in coordinates whitened by the Jacobian, which leave out active bounds and undetermined directions.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.errors import InputError
from jaxlsq.linalg.dense import cholesky, matmul, solve_upper
from jaxlsq.linalg.inverse import shortening
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.block import Block
from jaxlsq.solvers.robust import Rescaled, scale_at
from jaxlsq.solvers.rows import Rows, block_cost, block_tally, y_moments
from jaxlsq.solvers.solution import Solution


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Differentiable:
    """`solver`, with a solution that `jax.grad` and `jax.jvp` can see through."""

    solver: Any

    def __call__(self, rows: Rows, problem: Any, theta: Array) -> Solution:
        solution = self.solver(*lax.stop_gradient((rows, problem, theta)))
        return _attached(isinstance(self.solver, Rescaled), solution, rows, problem)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attached(rescaled: bool, solution: Solution, rows: Rows, problem: Any) -> Solution:
    return solution


@_attached.defjvp
def _attached_jvp(rescaled: bool, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    nearby = functools.partial(_nearby, rescaled, primals[0])
    return _attached(rescaled, *primals), jax.jvp(nearby, primals[1:], tangents[1:])[1]


def _nearby(rescaled: bool, solution: Solution, rows: Rows, problem: Any) -> Solution:
    """The solution as a function of inputs close to those it was found for."""
    inverse = solution.inverse
    if inverse is None:
        raise InputError("A fit with this many parameters cannot be differentiated.")
    root = inverse.root
    unseen = jnp.all(root == 0, axis=0)
    base = solution.theta
    if problem.bounds is not None:
        lower, upper = problem.bounds
        base = jnp.where(solution.held, jnp.where(base <= lower, lower, upper), base)

    def located(unknowns: Array) -> tuple[Any, Array]:
        theta = base + matmul(root, unknowns[: base.size].reshape(base.shape))
        if not rescaled:
            return problem, theta
        return problem._replace(setting=solution.setting * (1 + unknowns[-1])), theta

    def conditions(unknowns: Array) -> Array:
        here, theta = located(unknowns)
        slope = rows.reduce(_block_slope, here, theta)
        slope = matmul(root.T, slope + jax.grad(here.penalty)(theta))
        kept_still = (unseen * unknowns[: base.size].reshape(base.shape).T).T
        stationary = (slope + kept_still).ravel()
        if not rescaled:
            return stationary
        return jnp.append(stationary, scale_at(rows, here, theta) / here.setting - 1)

    def tangent_solve(linear: Any, right: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(right)), right)

    zeros = jnp.zeros(base.size + rescaled, base.dtype)
    here, theta = located(lax.custom_root(conditions, zeros, lambda _, at: at, tangent_solve))

    upper = here.penalized(
        rows.reduce(block_tally, here, theta, Route.NORMAL), theta
    ).reduced.matrix
    upper = upper[: len(base), : len(base)]
    gram = jnp.triu(upper) + jnp.triu(upper, 1).T
    change = cholesky(matmul(root.T, matmul(gram, root)) + jnp.diag(unseen))
    root = solve_upper(change, root.T, transposed=True).T
    matrix = solution.to_user
    if inverse.null is not None and problem.is_linear and problem.bounds is None:
        theta += _turned(inverse, gram, root, theta, matrix)
    return solution._replace(
        theta=theta,
        values=theta if matrix is None else matmul(matrix, theta),
        inverse=inverse._replace(root=root),
        cost=_cost(rows, here, theta),
        moments=y_moments(rows),
        setting=here.setting,
    )


def _turned(inverse: Any, gram: Array, root: Array, theta: Array, to_user: Array | None) -> Array:
    """The step that keeps a minimum-norm solution shortest as the null space turns."""
    user = jnp.eye(len(theta), dtype=theta.dtype) if to_user is None else to_user
    pull = matmul(user.T, matmul(user, theta))
    # Shortest means that this pull has no part along the turned null directions.
    unseen_pull = pull - matmul(gram, matmul(root, matmul(root.T, pull)))
    return shortening(inverse, solve_upper(user, unseen_pull, transposed=True), to_user)


@jax.checkpoint
def _block_slope(block: Block, problem: Any, theta: Array) -> Array:
    """Computed again for a derivative, which costs less than keeping every block's terms."""
    return jax.grad(lambda at: jnp.sum(problem.cost(block, at)))(theta)


def _cost(rows: Rows, problem: Any, theta: Array) -> Array:
    return rows.reduce(block_cost, problem, theta) + problem.penalty(theta)

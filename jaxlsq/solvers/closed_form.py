"""The closed form: one Gauss-Newton step, which is exact for a linear model, then refinement.

Refinement solves the corrected semi-normal equations, `R.T R d = J.T r`, with the gradient
computed in twice the working precision (Björck, "Stability analysis of the method of seminormal
equations for linear least squares problems", 1987).
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon, matmul, norm
from jaxlsq.linalg.fences import small_step
from jaxlsq.linalg.inverse import Inverse, invert, trustworthy
from jaxlsq.linalg.triangle import Route, column_norms
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.problem.block import Block
from jaxlsq.problem.compensated import compensated
from jaxlsq.problem.moments import Moments, moments
from jaxlsq.problem.problem import Tally
from jaxlsq.solvers.rows import Rows, block_cost
from jaxlsq.solvers.solution import Solution, Status, first_status, in_user_terms, rounding_floor

# Up to this many entries in the design matrix, refinement costs too little to think about.
ALWAYS_REFINED = 8192
_MOST_REFINEMENTS = 8


class _State(NamedTuple):
    theta: Twofold
    cost: Array
    inverse: Inverse
    moments: Moments
    correction: Array  # the length of the last one
    steps: Array
    running: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ClosedForm:
    route: Route
    refine: bool = True
    recounts: bool = False  # takes the cost from another pass, since a Gram matrix's may cancel
    strict: bool = False  # where it would refine, it reports the problem as ill-conditioned
    unweighted: bool = False  # also reduces the rows without their weights, to save a later pass

    def __call__(self, rows: Rows, problem: Any, theta: Array) -> Solution:
        """Any `theta` will do, but one near the answer spares the normal equations' digits."""
        tally, sums, plain = rows.reduce(_measure, problem, theta, self)
        state = _solved(problem, theta, tally, sums, self)

        def refined(state: _State) -> _State:
            slope = rows.reduce(_exact_slope, problem, state.theta)
            return _corrected(state, problem, self.route, *slope)

        if self.refine:
            state = rows.loop(lambda state: state.running, refined, state)
        elif self.recounts:
            cost = rows.reduce(block_cost, problem, state.theta.high)
            state = state._replace(cost=cost + problem.penalty(state.theta.high))
        solution = _finished(state, problem, self)
        if plain is None:
            return solution
        return solution._replace(unweighted=plain.squares(jnp.append(solution.theta - theta, -1)))


def _measure(block: Block, problem: Any, theta: Array, solver: ClosedForm) -> Any:
    plain = None
    if solver.unweighted:
        plain = problem.tally(block._replace(weight=jnp.sign(block.weight)), theta, Route.NORMAL)
    return problem.tally(block, theta, solver.route), moments(block), plain and plain.reduced


def _exact_slope(block: Block, problem: Any, theta: Twofold) -> tuple[Twofold, Twofold]:
    return compensated(lambda at: problem.products(block, at), theta)


@small_step
def _solved(problem: Any, theta: Array, tally: Tally, sums: Moments, solver: ClosedForm) -> _State:
    route, size = solver.route, len(theta)
    triangle = problem.penalized(tally, theta).reduced.triangle(size)
    inverse = invert(triangle.factor, triangle.projection, route)
    theta = theta + matmul(inverse.root, inverse.explained).reshape(theta.shape)
    cost = triangle.leftover
    if route is Route.SVD:
        reached = matmul(triangle.factor, matmul(inverse.root, inverse.explained))
        cost += jnp.sum((triangle.projection - reached) ** 2, axis=0)

    eps, kappa = epsilon(theta), inverse.condition
    # For each right-hand side apart, or a noisy one would hide the needs of a precise one.
    floor = rounding_floor(sums, inverse.norms, theta)
    residual, moved = jnp.sqrt(cost), column_norms(inverse.explained) * (route is Route.NORMAL)
    error = eps * kappa * (1 + kappa * (residual + moved) * eps / floor)
    cost_error = eps * kappa * (moved / (residual + floor)) ** 2
    wanted = jnp.any(jnp.maximum(error, cost_error) > eps**0.7) | (
        jnp.max(sums.count) * theta.size <= ALWAYS_REFINED
    )
    return _State(
        theta=twofold.exact(theta),
        cost=cost.reshape(theta.shape[1:]),
        inverse=inverse,
        moments=sums,
        correction=jnp.full_like(kappa, jnp.inf),
        steps=jnp.int32(1),
        running=wanted & trustworthy(inverse, route),
    )


@jax.jit
def _corrected(state: _State, problem: Any, route: Route, slope: Twofold, cost: Twofold) -> _State:
    theta, inverse = state.theta, state.inverse
    penalty, pull = jax.value_and_grad(problem.penalty)(theta.high)
    explained = matmul(inverse.root.T, twofold.rounded(slope) - pull / 2)
    correction = norm(explained)
    # False for NaN too, where the model's terms overflow or its gradient is undefined.
    helps = correction < 0.5 * state.correction
    step = jnp.where(helps, matmul(inverse.root, explained), 0)
    total = twofold.add(theta, twofold.exact(step))
    remaining = twofold.rounded(cost) + penalty - jnp.sum(explained**2, axis=0)
    floor = norm(rounding_floor(state.moments, inverse.norms, theta.high))
    # The triangle's error, in the coordinates that it whitens, is what each step leaves behind.
    next_correction = (
        correction * epsilon(floor) * inverse.condition ** (1 + (route is Route.NORMAL))
    )
    return state._replace(
        theta=twofold.add(twofold.exact(total.high), twofold.exact(total.low)),
        cost=jnp.where(helps, jnp.maximum(remaining, 0), state.cost),
        correction=correction,
        steps=state.steps + 1,
        running=helps & (next_correction > 1e-9 * floor) & (state.steps < _MOST_REFINEMENTS),
    )


@small_step
def _finished(state: _State, problem: Any, solver: ClosedForm) -> Solution:
    status = first_status(
        (~trustworthy(state.inverse, solver.route), Status.ILL_CONDITIONED),
        (solver.strict & state.running, Status.ILL_CONDITIONED),
        (~jnp.isfinite(jnp.sum(state.cost) + jnp.sum(state.inverse.norms)), Status.NOT_FINITE),
        otherwise=Status.CONVERGED,
    )
    held = jnp.zeros(len(state.theta.high), bool)
    return Solution(
        *in_user_terms(problem, state.theta, state.inverse),
        state.inverse,
        held,
        state.cost,
        state.moments,
        status,
        state.steps,
        None,
        None,
    )

"""Levenberg-Marquardt as a scaled trust region, on the triangle (Moré, 1978).

Near the optimum, rounding hides a step's effect on the cost long before the parameters have
settled. There the reduction is taken from the slopes at the step's two ends, which stay accurate,
so the same loop goes on to nearly full precision.

A step along a curved valley ends on its wall. Before it is given up, a shorter one from its end
may return to the floor. That is a second-order correction, from a triangle that is at hand anyway.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon, matmul, matvec, norm, svd
from jaxlsq.linalg.fences import bundled, small_step, unbundled
from jaxlsq.linalg.inverse import invert, rank_tolerance
from jaxlsq.linalg.triangle import Route, column_norms, nonzero
from jaxlsq.problem.moments import Moments
from jaxlsq.problem.problem import Problem, Tally
from jaxlsq.solvers.projection import project
from jaxlsq.solvers.rows import Rows, block_tally, y_moments
from jaxlsq.solvers.solution import (
    RUNNING,
    Solution,
    Status,
    first_status,
    in_user_terms,
    judged,
    nearly_stationary,
    residual_norm,
    rounding_floor,
)
from jaxlsq.solvers.subproblem import trust_step

DEFAULT_STEPS = 2000


class _Point(NamedTuple):
    theta: Array
    cost: Array
    residual: Array
    factor: Array
    projection: Array


class _State(NamedTuple):
    point: _Point
    trial: Array
    scale: Array  # the largest that each column has been
    radius: Array
    offset: Array
    predicted: Array  # the reduction in cost that the trial point should bring
    length: Array  # of the step to it
    correcting: Array  # whether it is the correction of a step that failed
    setbacks: Array  # steps that failed to help once the point was nearly stationary
    steps: Array
    status: Array
    history: Array | None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class TrustRegion:
    route: Route = Route.QR
    max_steps: int = DEFAULT_STEPS
    tolerance: float | None = None
    projected: bool = False  # solve for the linear parameters at every trial point
    keeps_history: bool = True

    def __call__(self, rows: Rows, problem: Problem, theta: Array) -> Solution:
        moments = y_moments(rows)
        state = self.iterate(rows, problem, self.begin(theta), moments)
        return self.finish(state, problem, moments)

    def improve(self, rows: Rows, problem: Problem, theta: Array) -> tuple[Array, Array]:
        """Only the point reached and its cost, which is infinite if the start was not finite."""
        point = self.iterate(rows, problem, self.begin(theta), y_moments(rows)).point
        return point.theta, point.cost

    def begin(self, theta: Any) -> _State:
        return _initial(theta, self)

    def iterate(
        self, rows: Rows, problem: Problem, state: _State, moments: Moments, until: Any = None
    ) -> _State:
        """To the end, or to a pause at step `until`."""

        def running(carried: tuple[Any, Any]) -> Array:
            state = unbundled(carried[0])
            going = state.status == RUNNING
            return going if until is None else going & (state.steps < until)

        def step(carried: tuple[Any, Any]) -> tuple[Any, Any]:
            bundle, history = carried
            trial = unbundled(bundle).trial
            trial = project(rows, problem, trial)[0] if self.projected else trial
            tally = rows.reduce(block_tally, problem, trial, self.route)
            bundle = _advanced(bundle, problem, trial, tally, moments, self)
            return bundle, None if history is None else _noted(history, bundle)

        start = bundled(state._replace(history=None)), state.history
        bundle, history = rows.loop(running, step, start)
        return unbundled(bundle)._replace(history=history)

    def finish(self, state: _State, problem: Problem, moments: Moments) -> Solution:
        solution = _finished(state._replace(history=None), problem, moments, self)
        return solution._replace(history=state.history)


@jax.jit
def _initial(theta: Array, solver: TrustRegion) -> _State:
    zeros, infinity = jnp.zeros_like(theta), jnp.full((), jnp.inf, theta.dtype)
    point = _Point(theta, infinity, infinity, jnp.diag(zeros), zeros)
    history = jnp.zeros(solver.max_steps + 1, theta.dtype) if solver.keeps_history else None
    return _State(
        point=point,
        trial=theta,
        scale=zeros,
        radius=infinity,
        offset=infinity,
        predicted=infinity,
        length=infinity,
        correcting=jnp.array(False),
        setbacks=jnp.int32(0),
        steps=jnp.int32(-1),
        status=jnp.int32(RUNNING),
        history=history,
    )


@small_step
def _advanced(
    bundle: Any,
    problem: Problem,
    trial: Array,
    tally: Tally,
    moments: Moments,
    solver: TrustRegion,
) -> Any:
    """Judge the trial point, resize the region, and propose the next one."""
    state: _State = unbundled(bundle)
    old, new = state.point, _point(problem, trial, tally)
    first, length = state.steps < 0, state.length
    reduction, usable = _reduction(problem, old, new, moments)
    ratio = jnp.where(usable & (state.predicted > 0), reduction / state.predicted, 0)
    accepted = jnp.where(first, _is_finite(new), ratio > 1e-4)
    point = _either(accepted, new, old)
    norms = column_norms(point.factor)
    floor = rounding_floor(moments, norms, point.theta)
    corrects = usable & ~accepted & ~state.correcting
    corrects &= ~nearly_stationary(state.offset, old.residual, floor)

    scale = jnp.clip(state.scale, norms, norms / epsilon(norms) ** 0.5)
    damped = scale * ~(problem.form.linear & solver.projected)
    resized = jnp.where(ratio > 0.75, jnp.maximum(state.radius, 2 * length), state.radius)
    resized = jnp.where(ratio > 0.25, resized, jnp.where(accepted, 0.5, 0.25) * length)
    radius = jnp.where(first, point.residual + norm(norms * point.theta), resized)
    reach = jnp.where(corrects, 0.1 * length, radius)
    base = _either(corrects, new, point)
    proposal, offset, undamped = _proposal(problem, base, damped, reach, solver.route)
    offset, move = jnp.where(corrects, state.offset, offset), proposal - point.theta
    change = matvec(point.factor, move)

    near = nearly_stationary(offset, point.residual, floor)
    setbacks = state.setbacks + (near & (offset >= state.offset))
    # The last step is taken unchecked, and leaves about this share of the offset behind.
    trusted = undamped & near & ~first & _is_modest(move, norms, point, floor)
    rate = jnp.where(trusted, jnp.minimum(4 * offset / state.offset, 1), 1)
    tolerance = solver.tolerance or epsilon(offset) ** 0.75
    small = (offset * rate <= tolerance * point.residual + floor) & ~corrects
    stuck = ~(radius > 0.1 * floor) | (setbacks > 4)
    status = first_status(
        (first & ~accepted, Status.NOT_FINITE),
        ((small & _settled(problem, old, point, first)) | (stuck & near), Status.CONVERGED),
        (stuck, Status.STALLED),
        (state.steps + 1 >= solver.max_steps, Status.OUT_OF_STEPS),
        otherwise=RUNNING,
    )
    predicted = jnp.sum(change * (2 * point.projection - change))
    state = _State(
        point=point,
        trial=proposal,
        scale=scale,
        radius=jnp.where(corrects, state.radius, radius),
        offset=offset,
        predicted=jnp.where(corrects, state.predicted, predicted),
        length=jnp.where(corrects, length, jnp.minimum(norm(damped * move), 1.1 * radius)),
        correcting=corrects,
        setbacks=setbacks,
        steps=state.steps + 1,
        status=status,
        history=None,
    )
    return bundled(state)


@jax.jit
def _noted(history: Array, bundle: Any) -> Array:
    state = unbundled(bundle)
    return jax.lax.dynamic_update_index_in_dim(history, state.point.cost, state.steps, 0)


def _either(condition: Array, a: _Point, b: _Point) -> _Point:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def _is_modest(move: Array, norms: Array, point: _Point, floor: Array) -> Array:
    """A last step that is large beside its effect follows noise in a flat direction."""
    return norm(norms * move) <= 1e-4 * point.residual + floor / (64 * epsilon(floor) ** 0.5)


def _point(problem: Problem, theta: Array, tally: Tally) -> _Point:
    tally = problem.penalized(tally, theta)
    triangle = tally.reduced.triangle(len(theta))
    factor, projection = triangle.factor, triangle.projection[:, 0]
    return _Point(theta, tally.cost, residual_norm(triangle), factor, projection)


def _is_finite(point: _Point) -> Array:
    return jnp.isfinite(point.cost + point.residual + jnp.sum(point.factor**2))


def _reduction(problem: Problem, old: _Point, new: _Point, moments: Moments) -> tuple[Array, Array]:
    """The fall in cost, and whether the new point is one to go on from."""
    move = new.theta - old.theta
    before, after = matvec(old.factor, move), matvec(new.factor, move)
    measured = old.cost - new.cost
    from_slopes = jnp.sum(before * old.projection + after * new.projection)
    norms = column_norms(old.factor)
    noise = 16 * rounding_floor(moments, norms, old.theta) * old.residual
    noise += 64 * epsilon(move) * old.cost
    actual = jnp.where(jnp.abs(measured - from_slopes) <= noise, from_slopes, measured)
    # A step that saturates the model may lower the cost, but no gradient leads back from there.
    saturates = jnp.any(column_norms(new.factor) < 1e-8 * norms)
    if problem.bounds is not None:
        saturates &= ~jnp.any((new.theta == problem.bounds) & (move != 0))
    saturates &= new.cost > epsilon(move) * old.cost
    return actual, _is_finite(new) & ~saturates


def _proposal(
    problem: Problem, point: _Point, scale: Array, radius: Array, route: Route
) -> tuple[Array, Array, Array]:
    """The next trial point, the offset here, and whether the step to it is undamped."""
    norms = column_norms(point.factor)
    unit = nonzero(norms)
    factor, projection = point.factor / unit, point.projection
    held = (norms == 0) | problem.pressed(point.theta, matvec(factor.T, projection))
    if route is Route.SVD:
        # Directions that are only rounding noise would otherwise draw steps, and never vanish.
        left, singular, right = svd(factor * ~held)
        kept = singular > rank_tolerance(factor) * singular[0]
        factor = (singular * kept)[:, None] * right
        projection = kept * matmul(left.T, projection)
    box = None if problem.bounds is None else (problem.bounds - point.theta) * unit
    step, offset, undamped = trust_step(
        factor, projection, scale / unit, radius, held, box, triangular=route is not Route.SVD
    )
    trial = point.theta + step / unit
    if box is not None:
        lower, upper = problem.bounds
        trial = problem.clip(
            jnp.where(step <= box[0], lower, jnp.where(step >= box[1], upper, trial))
        )
    return trial, offset, undamped


def _settled(problem: Problem, old: _Point, new: _Point, first: Array) -> Array:
    """Whether the curvature has stopped changing, as it never does on the way to infinity."""
    if not problem.form.loss.fixes_noise:
        return jnp.array(True)
    before, after = jnp.abs(jnp.diagonal(old.factor)), jnp.abs(jnp.diagonal(new.factor))
    return first | jnp.all(jnp.abs(before - after) <= 0.01 * before)


def _silenced(problem: Problem, negligible: Array) -> Array:
    """The parameters of terms whose amplitude is only rounding error, as on flat data."""
    amplitudes = problem.form.coupled & problem.form.linear
    return negligible & amplitudes.any(axis=1) & jnp.all(~amplitudes | negligible, axis=1)


@small_step
def _finished(state: _State, problem: Problem, moments: Moments, solver: TrustRegion) -> Solution:
    point = state.point
    held = problem.pressed(point.theta, matvec(point.factor.T, point.projection))
    bounded = problem.bounds is not None
    norms = column_norms(point.factor)
    floor = rounding_floor(moments, norms, point.theta)
    factor = point.factor * ~_silenced(problem, norms * jnp.abs(point.theta) <= 1e3 * floor)
    inverse = invert(factor, point.projection, solver.route, held if bounded else None)
    modest = _is_modest(state.trial - point.theta, inverse.norms, point, floor)
    finishes = (state.status == Status.CONVERGED) & modest
    theta = twofold.exact(jnp.where(finishes, state.trial, point.theta))
    shorten = inverse if problem.is_linear and not bounded else None
    solution = Solution(
        *in_user_terms(problem, theta, shorten),
        inverse=inverse,
        held=held,
        cost=jnp.maximum(point.cost - finishes * state.offset**2, 0),
        moments=moments,
        status=state.status,
        steps=state.steps,
        history=None,
        setting=problem.setting,
    )
    return judged(problem, solution, solver.route, floor)

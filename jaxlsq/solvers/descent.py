"""Gradient descent with any optax optimiser.

The optimiser moves coordinates u, with `theta = anchor + frame @ u`. The frame comes from the
Jacobian at the anchor and puts the optimum about one unit away, whatever the data's units. Steps
come from the cost's gradient alone: the closed-form solution is never formed here.
"""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon, matmul, norm, solve_upper
from jaxlsq.linalg.inverse import Inverse, invert
from jaxlsq.linalg.triangle import Route, damped, nonzero
from jaxlsq.problem.losses import SQUARED, Custom
from jaxlsq.problem.moments import Moments
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.optimizer_loop import Frame, Progress, Schedule, cost_and_gradient, optimize
from jaxlsq.solvers.rows import Rows, blank_result, block_cost, block_tally, y_moments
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

Preconditioner = Literal["whiten", "scale", "cost", "none"]
# Past this many parameters the Jacobian's triangle costs more than the descent itself.
MOST_FOR_TRIANGLE = 512


class _Survey(NamedTuple):
    """What the Jacobian says at one point."""

    cost: Array
    residual: Array
    offset: Array
    floor: Array
    held: Array
    inverse: Inverse | None


class _State(NamedTuple):
    progress: Progress
    survey: _Survey
    rounds: Array
    idle_rounds: Array
    status: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Descent:
    schedule: Schedule
    preconditioner: Preconditioner
    tolerance: float | None = None

    def __call__(self, rows: Rows, problem: Problem, theta: Array) -> Solution:
        moments = y_moments(rows)
        tolerance = self.tolerance or epsilon(theta) ** (0.85 if problem.is_linear else 0.75)

        def one_round(state: _State) -> _State:
            survey = _surveyed(rows, problem, state.progress.theta, moments)
            state = self._judged(state, survey, problem, moments, tolerance)
            frame = self._frame(rows, problem, state, moments, tolerance)
            running = state.status == RUNNING
            progress = optimize(rows, problem, self.schedule, frame, state.progress, running)
            return state._replace(progress=progress, rounds=state.rounds + 1)

        empty = _Survey._make([jnp.zeros((), theta.dtype)] * len(_Survey._fields))
        blank = blank_result(rows, lambda: _surveyed(rows, problem, theta, moments), empty)
        zero = jnp.int32(0)
        start = _State(self.schedule.begin(theta), blank, zero, zero, jnp.int32(RUNNING))
        state = rows.loop(lambda state: state.status == RUNNING, one_round, start)
        return self._finished(state, problem, moments)

    def _judged(
        self, state: _State, new: _Survey, problem: Problem, moments: Moments, tolerance: float
    ) -> _State:
        old, progress, first = state.survey, state.progress, state.rounds == 0
        if new.inverse is None:
            # Without a triangle, the first gradient is the only yardstick.
            new = new._replace(residual=jnp.where(first, new.offset, old.residual))
        cheaper = old.cost - new.cost > 16 * new.floor * new.residual
        idle_rounds = jnp.where(first | cheaper | (new.offset < 0.5 * old.offset), 0, 1)
        idle_rounds *= state.idle_rounds + 1
        stuck, spent = idle_rounds >= 3, progress.steps >= self.schedule.max_steps

        near = nearly_stationary(new.offset, new.residual, new.floor)
        count = jnp.sum(moments.count)
        # In standard errors, for where the gradient cannot vanish: under noise, or at a kink.
        distance = new.offset * jnp.sqrt(count) / new.residual
        if self.schedule.batch_size is not None:
            near |= distance < 0.1
        if isinstance(problem.form.loss, Custom):
            # At the optimum each parameter holds a row on a kink, whose slope is left unbalanced.
            unbalanced = jnp.minimum(5 * len(progress.theta) ** 1.5 / jnp.sqrt(count), 2)
            near |= (stuck | spent) & (distance < unbalanced)
        finite = jnp.isfinite(new.cost + new.offset + new.residual)
        status = first_status(
            (first & ~finite, Status.NOT_FINITE),
            (progress.diverged | ~finite, Status.DIVERGED),
            (new.offset <= tolerance * new.residual + new.floor, Status.CONVERGED),
            ((stuck | spent) & near, Status.CONVERGED),
            (spent, Status.OUT_OF_STEPS),
            (stuck, Status.STALLED),
            otherwise=RUNNING,
        )
        history = progress.history.at[progress.steps].set(new.cost)
        return _State(progress._replace(history=history), new, state.rounds, idle_rounds, status)

    def _frame(
        self,
        rows: Rows,
        problem: Problem,
        state: _State,
        moments: Moments,
        tolerance: float,
    ) -> Frame:
        survey, theta = state.survey, state.progress.theta
        reach, inverse = survey.residual, survey.inverse
        if isinstance(problem.form.loss, Custom):
            reach = jnp.sqrt(rows.reduce(block_cost, problem.with_loss(SQUARED), theta))
        unit, basis = nonzero(reach * survey.residual), jnp.ones_like(theta)
        if self.preconditioner == "none":
            unit = jnp.sum(moments.count)
        elif inverse is None:
            unit = nonzero(jnp.abs(survey.cost))
        elif self.preconditioner == "scale":
            basis = reach / nonzero(inverse.norms)
        elif self.preconditioner == "whiten":
            basis = reach * _whitening(problem, survey, state.rounds + 2 * state.idle_rounds)
        gauge = None if inverse is None else inverse.root
        # Unscaled, the optimiser sees the parameters themselves, as weight decay needs.
        anchor = theta * (self.preconditioner in ("whiten", "scale"))
        return Frame(anchor, basis, unit, gauge, tolerance * survey.residual + survey.floor)

    def _finished(self, state: _State, problem: Problem, moments: Moments) -> Solution:
        survey, progress = state.survey, state.progress
        free_to_move = problem.is_linear and problem.bounds is None
        shorten = survey.inverse if free_to_move and self.preconditioner != "none" else None
        solution = Solution(
            *in_user_terms(problem, twofold.exact(progress.theta), shorten),
            inverse=survey.inverse,
            held=survey.held,
            cost=survey.cost,
            moments=moments,
            status=state.status,
            steps=progress.steps,
            history=progress.history,
            setting=problem.setting,
            path=progress.path,
        )
        if survey.inverse is None:
            return solution
        return judged(problem, solution, Route.SVD, survey.floor)


def _surveyed(rows: Rows, problem: Problem, theta: Array, moments: Moments) -> _Survey:
    if len(theta) > MOST_FOR_TRIANGLE:
        cost, gradient = cost_and_gradient(rows, problem, theta)
        held = problem.pressed(theta, -gradient)
        offset = norm(gradient * ~held)
        return _Survey(cost, offset, offset, jnp.zeros_like(cost), held, None)
    tally = problem.penalized(rows.reduce(block_tally, problem, theta, Route.QR), theta)
    triangle = tally.reduced.triangle(len(theta))
    factor, projection = triangle.factor, triangle.projection[:, 0]
    held = problem.pressed(theta, matmul(factor.T, projection))
    inverse = invert(factor, projection, Route.SVD, held)
    floor = rounding_floor(moments, inverse.norms, theta)
    offset = norm(inverse.explained)
    return _Survey(tally.cost, residual_norm(triangle), offset, floor, held, inverse)


def _whitening(problem: Problem, survey: _Survey, rounds: Array) -> Array:
    """A frame in which the cost is round; cautious at first where the Jacobian will change."""
    assert survey.inverse is not None
    if problem.is_linear:
        return survey.inverse.root
    norms, free = nonzero(survey.inverse.norms), ~survey.held
    damping = jnp.maximum(0.25 ** rounds.astype(norms.dtype), epsilon(norms) ** 0.4)
    factor, _ = damped(survey.inverse.factor * free / norms, norms * 0, damping + survey.held)
    return solve_upper(factor, jnp.diag(free.astype(norms.dtype))) / norms[:, None]

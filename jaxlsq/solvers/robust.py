"""Robust fits whose scale is estimated along with the parameters.

The fit and the scale are updated in turn until they agree (Huber, "Robust Statistics", 1981). An
MM fit takes its scale and its start from an S-estimate (Yohai, 1987).
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import epsilon
from jaxlsq.problem.block import Block, any_in_row, per_row
from jaxlsq.problem.losses import HIGH_BREAKDOWN, SQUARED
from jaxlsq.problem.moments import Moments, moments
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import Rows, blank_result, block_cost, y_moments
from jaxlsq.solvers.solution import Solution, Status, first_status

_NORMAL_QUARTILE = 0.6744897501960817
_MOST_ROUNDS = 200


class _State(NamedTuple):
    solution: Solution
    scale: Array
    last_scale: Array
    last_change: Array
    rounds: Array
    running: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Rescaled:
    """Runs `solver` at each scale in turn."""

    solver: Any

    def __call__(self, rows: Rows, problem: Problem, theta: Array) -> Solution:
        scale = _first_scale(rows, problem, theta)

        def one_round(state: _State) -> _State:
            scaled = problem._replace(setting=state.scale)
            solution = self.solver(rows, scaled, state.solution.theta)
            return _advanced(state, solution, scale_at(rows, scaled, solution.theta))

        state = rows.loop(
            lambda state: state.running, one_round, self._initial(rows, problem, theta, scale)
        )
        return state.solution

    def _initial(self, rows: Rows, problem: Problem, theta: Array, scale: Array) -> _State:
        def solved() -> Solution:
            return self.solver(rows, problem._replace(setting=scale), theta)._replace(
                history=None, path=None
            )

        empty = Solution._make([jnp.int32(0)] * len(Solution._fields))
        blank = blank_result(rows, solved, empty)
        return _State(
            blank._replace(theta=theta), scale, scale, 0 * scale, jnp.int32(0), jnp.array(True)
        )


def scale_at(rows: Rows, problem: Problem, theta: Array) -> Array:
    """The scale that the residuals at `theta` call for; at a solution, `problem.setting` itself."""
    if problem.form.loss is not HIGH_BREAKDOWN:
        return rows.median(_magnitudes, problem, theta) / _NORMAL_QUARTILE
    dof = jnp.sum(y_moments(rows).count) - len(theta)
    return _m_scale_step(rows.reduce(block_cost, problem, theta), dof)


def resistant_start(block: Block, problem: Problem, theta: Array, fit_rows: Any) -> Array:
    """Of the fits to many tiny random subsets, the one that suits half of all rows best.

    `fit_rows(block, problem, theta)` is a quick least-squares fit.
    """
    plain, used = problem.with_loss(SQUARED), any_in_row(block.weight != 0)
    linear = problem.is_linear
    size = min(len(theta) + (0 if linear else 2), len(used))
    dof = jnp.sum(used) * (block.y.size // len(used)) - len(theta)
    least = _least_scale(moments(block))

    def candidate(key: Array) -> tuple[Array, Array]:
        _, chosen = lax.top_k(jax.random.uniform(key, used.shape, jnp.float32) + used, size)
        if problem.form.rowwise:
            subset = jax.tree.map(lambda leaf: leaf[chosen], block)
        else:
            kept = jnp.zeros_like(used).at[chosen].set(True)
            subset = block._replace(weight=block.weight * per_row(kept, block.weight))
        fitted = fit_rows(subset, plain, theta)
        residuals = plain.residuals(block, fitted)

        def refined(_: Array, scale: Array) -> Array:
            cost = jnp.sum(
                HIGH_BREAKDOWN.cost(residuals, 0 * residuals, jnp.ones_like(scale), scale)
            )
            return jnp.maximum(_m_scale_step(cost, dof), least)

        return fitted, lax.fori_loop(0, 40, refined, jnp.sum(jnp.abs(residuals)) / dof + least)

    fits, scales = lax.map(candidate, jax.random.split(jax.random.key(0), 500))
    return fits[jnp.argmin(jnp.nan_to_num(scales, nan=jnp.inf))]


def _m_scale_step(cost: Array, dof: Array) -> Array:
    """One step towards the scale at which the bisquare averages half its maximum."""
    return jnp.sqrt(6 * cost / dof) / HIGH_BREAKDOWN.tuning


def _magnitudes(block: Block, problem: Problem, theta: Array) -> Array:
    residuals = problem.residuals(block, theta)
    return jnp.where(per_row(block.weight, residuals) != 0, jnp.abs(residuals), jnp.nan)


def _first_scale(rows: Rows, problem: Problem, theta: Array) -> Array:
    sums = y_moments(rows)
    if problem.is_linear or problem.form.loss is HIGH_BREAKDOWN:
        scale = rows.median(_magnitudes, problem, theta) / _NORMAL_QUARTILE
    else:
        # A rough start may fit the baseline alone, and the median would call the signal outliers.
        squares = rows.reduce(block_cost, problem.with_loss(SQUARED), theta)
        scale = jnp.sqrt(squares / jnp.sum(sums.count))
    return jnp.maximum(scale, _least_scale(sums))


def _least_scale(sums: Moments) -> Array:
    """Where most rows fit exactly, rounding error is the only scale there is."""
    size = jnp.sqrt(sums.squares / jnp.sum(sums.count))
    return 1e2 * epsilon(size) * jnp.where(size > 0, size, 1)


@jax.jit
def _advanced(state: _State, solution: Solution, wanted: Array) -> _State:
    least = _least_scale(solution.moments)
    change = jnp.maximum(wanted, least) - state.scale
    settled = jnp.abs(change) <= epsilon(change) ** 0.7 * state.scale + 0.1 * least
    # Close to agreement, a secant step saves most of the rounds.
    stretch = jnp.nan_to_num((state.last_scale - state.scale) / (change - state.last_change), nan=1)
    close = (jnp.abs(change) < 0.03 * state.scale) & (stretch > 0)
    scale = state.scale + change * jnp.where(close, jnp.clip(stretch, 0.3, 8), 1)
    failed = jnp.isin(
        solution.status, jnp.array([Status.NOT_FINITE, Status.DIVERGED, Status.OUT_OF_STEPS])
    )
    spent = ~settled & (state.rounds >= _MOST_ROUNDS)
    solution = solution._replace(
        status=first_status((spent, Status.OUT_OF_STEPS), otherwise=solution.status),
        steps=state.solution.steps + solution.steps,
        history=None,
        path=None,
    )
    return _State(
        solution, scale, state.scale, change, state.rounds + 1, ~(settled | failed | spent)
    )

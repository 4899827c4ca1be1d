"""From a solution to what users read: standard errors, degrees of freedom and quality of fit."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import matmul
from jaxlsq.linalg.fences import small_step
from jaxlsq.linalg.inverse import Inverse, invert, unseen_directions
from jaxlsq.linalg.triangle import Route, nonzero
from jaxlsq.problem.block import Block, per_row
from jaxlsq.problem.losses import SQUARED, Custom, Robust, Sandwiched
from jaxlsq.problem.problem import Problem, Tally
from jaxlsq.solvers.rows import Rows, either
from jaxlsq.solvers.solution import Solution, Status, first_status, rounding_floor


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Conventions:
    known_noise: bool  # the weights are absolute, so the errors are not rescaled by the scatter
    weighted: bool
    centred: bool = True  # R² is measured from the mean; from zero for a model with no intercept


class Estimate(NamedTuple):
    """Vectors cover the free parameters only."""

    theta: Array
    values: Array
    stderr: Array
    root: Array | None  # root @ root.T is the covariance of theta, undetermined directions aside
    unit_root: Array | None  # the same before any scaling: the inverse of the triangle
    user_root: Array | None  # `root` for `values`, where they differ
    null: Array | None  # the undetermined directions of theta
    norms: Array | None  # of the Jacobian's columns
    held: Array
    rank: Array
    condition: Array
    cost: Array
    rss: Array
    rmse: Array
    r_squared: Array
    variance: Array  # of a residual of unit weight
    floor: Array  # the rounding error in the residuals' norm
    count: Array  # type: ignore[assignment]  # of the values fitted
    n_rows: Array
    dof: Array
    steps: Array
    status: Array
    history: Array | None
    path: Array | None
    loss_scale: Array | None


class _Sums(NamedTuple):
    weighted: Array
    unweighted: Array
    pearson: Array
    slopes: Array  # squared
    bends: Array
    bends_squared: Array
    spread: Array | None = None  # of y about its mean and about zero, where rows are correlated

    @staticmethod
    def of_squares(weighted: Array, unweighted: Array) -> "_Sums":
        """Under the squared loss, which has no use for the other sums."""
        return _Sums(weighted, unweighted, weighted, weighted, weighted, weighted)


def estimate(rows: Rows, problem: Problem, solution: Solution, rules: Conventions) -> Estimate:
    loss, theta = problem.form.loss, solution.theta
    problem = problem._replace(setting=solution.setting)
    sums = _row_sums(rows, problem, solution, rules)
    layers = []
    if isinstance(loss, Robust):
        layers = [problem.with_loss(SQUARED)]
    elif isinstance(loss, Custom) and solution.inverse is not None:
        layers = [
            problem.with_loss(Sandwiched(loss, side), problem.setting) for side in (False, True)
        ]
    tallies = [rows.reduce(_frozen_tally, layer, theta) for layer in layers]
    found = _assembled(problem, solution._replace(history=None, path=None), sums, tallies, rules)
    return found._replace(history=solution.history, path=solution.path)


def _row_sums(rows: Rows, problem: Problem, solution: Solution, rules: Conventions) -> _Sums | None:
    """Another pass over the rows, for what the cost does not tell. None if it tells all."""
    theta, form, ridge = solution.theta, problem.form, problem.ridge
    plain = form.loss is SQUARED and not rules.weighted and problem.noise is None
    plain &= not form.orthogonal
    if plain and ridge is None:
        return None
    rss = solution.cost if ridge is None else solution.cost - _penalty(problem, theta)
    if solution.unweighted is not None:
        return _Sums.of_squares(rss, solution.unweighted)
    if form.orthogonal and ridge is None:
        vertical = rows.reduce(_sums, problem._replace(form=form.but(orthogonal=False)), theta)
        return _Sums.of_squares(rss, vertical.unweighted)
    measured = functools.partial(rows.reduce, _sums, problem, theta)
    if not plain:
        return measured()
    # Taking off a penalty that is most of the cost would cancel digits.
    return either(rows, rss > solution.cost / 2, lambda: _Sums.of_squares(rss, rss), measured)


_penalty = jax.jit(Problem.penalty)


def _frozen_tally(block: Block, problem: Problem, theta: Array) -> Tally:
    block, problem, theta = lax.stop_gradient((block, problem, theta))
    return problem.tally(block, theta, Route.QR)


def _sums(block: Block, problem: Problem, theta: Array) -> _Sums:
    loss, weight = problem.form.loss, per_row(block.weight, block.y)
    prediction = jnp.where(weight != 0, problem.predict(theta, block.x), block.y)
    residuals = jnp.where(weight != 0, block.y - loss.response(prediction), 0)
    terms = [(residuals * weight) ** 2, residuals**2]
    if problem.noise is not None or problem.form.orthogonal:
        terms[0] = problem.residuals(block, theta) ** 2
    if loss is not SQUARED:
        row = (prediction, block.y, weight, problem.setting)
        slope, bend = loss.slope(*row) ** 2, loss.bend(*row) / nonzero(weight**2)
        terms += [slope / nonzero(loss.curvature(*row)), slope / nonzero(weight**2), bend, bend**2]
    totals = [jnp.sum(term) for term in terms]
    sums = _Sums.of_squares(*totals) if loss is SQUARED else _Sums(*totals)
    if problem.noise is None:
        return sums
    ones, y = problem.whiten(jnp.stack([weight, weight * block.y]))
    centred = y - ones * jnp.sum(ones * y) / jnp.sum(ones**2)
    return sums._replace(spread=jnp.stack([jnp.sum(centred**2), jnp.sum(y**2)]))


@small_step
def _assembled(
    problem: Problem,
    solution: Solution,
    sums: _Sums | None,
    tallies: list[Tally],
    rules: Conventions,
) -> Estimate:
    loss, theta, inverse = problem.form.loss, solution.theta, solution.inverse
    moments, size = solution.moments, len(theta)
    count = jnp.sum(moments.count)
    rank = jnp.asarray(size) if inverse is None else inverse.rank
    dof = count - rank
    rss = solution.cost if sums is None else sums.weighted
    scatter = jnp.where(dof > 0, rss if sums is None else sums.pearson, jnp.nan) / nonzero(dof)
    variance = jnp.ones_like(rss) if rules.known_noise else scatter
    total = jnp.sum(moments.spread) if rules.centred else moments.squares
    if sums is not None and sums.spread is not None:
        total = sums.spread[0 if rules.centred else 1]

    root = user_root = null = None
    stderr, condition, floor = jnp.full_like(theta, jnp.nan), jnp.nan * rss, 0 * rss
    if inverse is not None:
        root = inverse.root * jnp.sqrt(variance)
        if isinstance(loss, Robust):
            assert sums is not None
            variance = solution.setting**2
            plain = _inverse(problem, solution, tallies[0])
            root = plain.root * jnp.sqrt(_huber_variance(sums, count, rank))
        elif isinstance(loss, Custom):
            variance = rss / dof
            root = _sandwich(problem, solution, *tallies) * jnp.sqrt(count / dof)
        matrix = solution.to_user
        user_root = None if matrix is None else matmul(matrix, root)
        variances = jnp.sum((root if user_root is None else user_root) ** 2, axis=1)
        stderr = jnp.where(solution.held, jnp.nan, jnp.sqrt(jnp.where(solution.held, 1, variances)))
        if inverse.null is not None:
            null, user_null = unseen_directions(lax.stop_gradient(inverse), matrix)
            stderr = jnp.where(jnp.any(user_null != 0, axis=1), jnp.inf, stderr)
        condition, floor = inverse.condition, rounding_floor(moments, inverse.norms, theta)
    return Estimate(
        theta=theta,
        values=solution.values,
        stderr=stderr,
        root=root,
        unit_root=None if inverse is None else inverse.root,
        user_root=user_root,
        null=null,
        norms=None if inverse is None else inverse.norms,
        held=solution.held,
        rank=rank,
        condition=condition,
        cost=solution.cost,
        rss=rss,
        rmse=jnp.sqrt((rss if sums is None else sums.unweighted) / count),
        r_squared=jnp.where(total > 0, 1 - rss / nonzero(total), jnp.nan),
        variance=variance,
        floor=floor,
        count=count.astype(int),
        n_rows=jnp.max(moments.count).astype(int),
        dof=dof.astype(int),
        steps=solution.steps,
        status=first_status((count == 0, Status.TOO_FEW_ROWS), otherwise=solution.status),
        history=None,
        path=None,
        loss_scale=solution.setting if isinstance(loss, Robust) else None,
    )


def _inverse(problem: Problem, solution: Solution, tally: Tally) -> Inverse:
    problem, solution = lax.stop_gradient((problem, solution))
    triangle = problem.penalized(tally, solution.theta).reduced.triangle(len(solution.theta))
    return invert(triangle.factor, triangle.projection[:, 0], Route.SVD, solution.held)


def _huber_variance(sums: _Sums, count: Array, rank: Array) -> Array:
    """Huber's first small-sample form, which statsmodels calls H1."""
    mean_bend = sums.bends / count
    correction = 1 + rank / count * (sums.bends_squared / count / mean_bend**2 - 1)
    return correction**2 * sums.slopes / (count - rank) / mean_bend**2


def _sandwich(problem: Problem, solution: Solution, bread: Tally, filling: Tally) -> Array:
    """NaN for a loss without curvature, such as the absolute value."""
    assert solution.inverse is not None
    outer = _inverse(problem, solution, bread)
    middle = filling.reduced.triangle(len(solution.theta)).factor
    root = matmul(outer.root, matmul(middle, outer.root).T)
    return jnp.where(outer.rank < solution.inverse.rank, jnp.nan, root)

"""The point that an iterative solver starts from."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.api.inputs.job import Job
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import solve_upper
from jaxlsq.linalg.triangle import Route, column_norms, nonzero
from jaxlsq.problem.block import Block, namespace
from jaxlsq.problem.losses import SQUARED
from jaxlsq.problem.moments import moments
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.projection import project
from jaxlsq.solvers.robust import resistant_start
from jaxlsq.solvers.rows import OneBlock
from jaxlsq.solvers.starts import Search
from jaxlsq.solvers.trust_region import TrustRegion

_SAMPLE = 512
_MOST_CYCLES = 1 << 14


@dataclasses.dataclass(frozen=True)
class Starting:
    """The program that completes a start, on a sample of the rows."""

    in_basis: bool  # the start is in the user's parameters, and must be converted
    search: Search | None
    resistant: bool

    @staticmethod
    def of(job: Job, optimal: bool = True) -> "Starting | None":
        """Unless `optimal`, linear parameters that were given no start begin at zero."""
        problem, loss = job.problem, job.problem.form.loss.name
        in_basis = problem.form.basis is not None and len(job.absent) < len(job.start)
        # A convex problem is solved from anywhere that its cost is finite.
        anywhere = problem.is_linear and loss in ("squared", "logistic")
        searches = job.absent and not anywhere and (optimal or loss == "poisson")
        if not (in_basis or searches or loss == "mm" or (job.absent and job.options.bounds)):
            return None
        return Starting(in_basis, _search(job, job.absent) if searches else None, loss == "mm")

    def __call__(self, rows: Resident, problem: Problem, theta: Array) -> Array:
        to_user = problem.to_user()
        if self.in_basis and to_user is not None:
            theta = solve_upper(twofold.rounded(to_user), theta)
        theta = problem.clip(theta)
        if self.search is not None:
            theta = _searched(self.search, rows, problem, theta)
        return _resistant(rows, problem, theta) if self.resistant else theta


def starting_point(job: Job, optimal: bool = True) -> Any:
    program = Starting.of(job, optimal)
    if program == Starting(False, None, False):
        return namespace(job.start, job.problem.bounds).clip(job.start, *job.problem.bounds)
    return job.start if program is None else _on_sample(job, program, job.start)


def searched(job: Job, theta: Any, wanted: tuple[int, ...]) -> Any:
    return _on_sample(job, Starting(False, _search(job, wanted), False), theta)


def _search(job: Job, wanted: tuple[int, ...]) -> Search:
    cycles = max(1 << (job.source.count - 1).bit_length(), _SAMPLE) // 2
    return Search(wanted, min(cycles, _MOST_CYCLES))


def displaced(job: Job, theta: Any) -> Any:
    """Each parameter moved by what changes the prediction by a few percent of y's spread."""
    return _on_sample(job, _displaced, theta)


def _on_sample(job: Job, program: Any, theta: Any) -> Any:
    size = _SAMPLE if len(theta) <= 32 else 8 * _SAMPLE
    arguments = (job.sample(size), job.problem._replace(noise=None), theta)
    return run(program, *(lax.stop_gradient(arguments) if job.traced else arguments))


def _searched(search: Search, rows: Resident, problem: Problem, theta: Array) -> Array:
    """Searches by least squares, on a stand-in for y where the loss is a likelihood."""
    block, name = rows.block(0), problem.form.loss.name
    plain = problem.with_loss(SQUARED)
    target = block._replace(y=4 * block.y - 2) if name == "logistic" else block
    theta = search(OneBlock(target), target, plain, theta)
    if name != "poisson" or not problem.form.linear_leaves:
        return theta

    def flattened(share: Array) -> tuple[Array, Array]:
        y = block.y + share * (moments(block).mean - block.y)
        point = project(OneBlock(block._replace(y=y)), plain, theta)[0]
        return point, problem.cost(block, point)

    # Least squares may predict negative counts; it cannot once y is flat enough.
    points, costs = lax.map(flattened, jnp.array([0, 0.03, 0.1, 0.3, 0.6, 1], theta.dtype))
    return points[jnp.argmin(jnp.where(jnp.isnan(costs), jnp.inf, costs))]


def _resistant(rows: Resident, problem: Problem, theta: Array) -> Array:
    def fit_rows(block: Block, plain: Problem, theta: Array) -> Array:
        if plain.is_linear:
            return project(OneBlock(block), plain, theta)[0]
        quick = TrustRegion(max_steps=15, tolerance=1e-4, keeps_history=False)
        return quick.improve(OneBlock(block), plain, theta)[0]

    return resistant_start(rows.block(0), problem, theta, fit_rows)


def _displaced(rows: Resident, problem: Problem, theta: Array) -> Array:
    block = rows.block(0)
    factor = problem.with_loss(SQUARED).tally(block, theta, Route.QR).reduced.matrix
    reach = 0.05 * jnp.sqrt(jnp.sum(moments(block).spread) / len(theta))
    moved = problem.clip(theta + reach / nonzero(column_norms(factor)[:-1]))
    judge = problem if problem.form.loss.fixes_noise else problem.with_loss(SQUARED)
    return jnp.where(jnp.isfinite(judge.cost(block, moved)), moved, theta)

"""The point that an iterative solver starts from."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.api.job import Job
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import solve_upper
from jaxlsq.linalg.triangle import Route, column_norms, nonzero
from jaxlsq.problem.block import Block
from jaxlsq.problem.losses import SQUARED
from jaxlsq.problem.moments import moments
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.projection import project
from jaxlsq.solvers.robust import resistant_start
from jaxlsq.solvers.starts import Search
from jaxlsq.solvers.trust_region import TrustRegion

_SAMPLE = 512
_MOST_CYCLES = 1 << 14


def starting_point(job: Job, optimal: bool = True) -> Any:
    """Unless `optimal`, linear parameters that were given no start begin at zero."""
    problem, theta, loss = job.problem, job.start, job.problem.form.loss
    if problem.form.basis is not None and len(job.absent) < len(theta):
        theta = _in_basis(problem, theta)
    if job.absent and problem.bounds is not None:
        theta = _clipped(problem, theta)
    # A convex problem is solved from anywhere that its cost is finite.
    anywhere = problem.is_linear and loss.name in ("squared", "logistic")
    if job.absent and not anywhere and (optimal or loss.name == "poisson"):
        theta = searched(job, theta, job.absent)
    if loss.name == "mm":
        theta = _on_sample(job, _resistant, theta)
    return theta


def searched(job: Job, theta: Any, wanted: tuple[int, ...]) -> Any:
    cycles = min(max(1 << (job.source.count - 1).bit_length(), _SAMPLE) // 2, _MOST_CYCLES)
    return _on_sample(job, _Searching(Search(wanted, cycles)), theta)


def displaced(job: Job, theta: Any) -> Any:
    """Each parameter moved by what changes the prediction by a few percent of y's spread."""
    return _on_sample(job, _displaced, theta)


def _on_sample(job: Job, program: Any, theta: Any) -> Any:
    size = _SAMPLE if len(theta) <= 32 else 8 * _SAMPLE
    arguments = (job.sample(size), job.problem, theta)
    return run(program, *(lax.stop_gradient(arguments) if job.traced else arguments))


@dataclasses.dataclass(frozen=True)
class _Searching:
    search: Search

    def __call__(self, rows: Resident, problem: Problem, theta: Array) -> Array:
        """Searches by least squares, on a stand-in for y where the loss is a likelihood."""
        block, name = rows.block(0), problem.form.loss.name
        plain = problem.with_loss(SQUARED)
        target = block._replace(y=4 * block.y - 2) if name == "logistic" else block
        theta = self.search(Resident.whole(target), target, plain, theta)
        if name != "poisson" or not problem.form.linear_leaves:
            return theta

        def flattened(share: Array) -> tuple[Array, Array]:
            y = block.y + share * (moments(block).mean - block.y)
            point = project(Resident.whole(block._replace(y=y)), plain, theta)[0]
            return point, problem.cost(block, point)

        # Least squares may predict negative counts; it cannot once y is flat enough.
        points, costs = lax.map(flattened, jnp.array([0, 0.03, 0.1, 0.3, 0.6, 1], theta.dtype))
        return points[jnp.argmin(jnp.where(jnp.isnan(costs), jnp.inf, costs))]


def _resistant(rows: Resident, problem: Problem, theta: Array) -> Array:
    def fit_rows(block: Block, plain: Problem, theta: Array) -> Array:
        if plain.is_linear:
            return project(Resident.whole(block), plain, theta)[0]
        quick = TrustRegion(max_steps=15, tolerance=1e-4, keeps_history=False)
        return quick.improve(Resident.whole(block), plain, theta)[0]

    return resistant_start(rows.block(0), problem, theta, fit_rows)


def _displaced(rows: Resident, problem: Problem, theta: Array) -> Array:
    block = rows.block(0)
    factor = problem.with_loss(SQUARED).tally(block, theta, Route.QR).reduced.matrix
    reach = 0.05 * jnp.sqrt(jnp.sum(moments(block).spread) / len(theta))
    moved = problem.clip(theta + reach / nonzero(column_norms(factor)[:-1]))
    judge = problem if problem.form.loss.fixes_noise else problem.with_loss(SQUARED)
    return jnp.where(jnp.isfinite(judge.cost(block, moved)), moved, theta)


@jax.jit
def _in_basis(problem: Problem, values: Array) -> Array:
    to_user = problem.to_user()
    assert to_user is not None
    return solve_upper(twofold.rounded(to_user), values)


_clipped = jax.jit(Problem.clip)

"""Choosing the solver for a job, and trying a safer one when the fast one cannot be trusted.

Safer programs are compiled only when they are needed. A traced call cannot look at a result, so
it takes the safest route at once.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.correlation import restricted_likelihood_rho
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.optimizers import descent_for
from jaxlsq.api.inputs.options import CLOSED_FORMS
from jaxlsq.api.inputs.source import Source
from jaxlsq.api.starting import displaced, searched, starting_point
from jaxlsq.errors import InputError
from jaxlsq.execution import plan
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.precision import is_traced
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.execution.sharded import Sharded
from jaxlsq.inference.estimate import Conventions, Estimate, estimate
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.block import Block
from jaxlsq.problem.losses import HIGH_BREAKDOWN, SQUARED, Robust
from jaxlsq.problem.noise import Autoregressive
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.closed_form import ALWAYS_REFINED, ClosedForm
from jaxlsq.solvers.implicit import Differentiable
from jaxlsq.solvers.robust import Rescaled
from jaxlsq.solvers.rows import Rows, block_tally
from jaxlsq.solvers.solution import Solution, Status
from jaxlsq.solvers.trust_region import DEFAULT_STEPS, TrustRegion


@dataclasses.dataclass(frozen=True)
class Fitting:
    """The whole of one fit as a program: solve, then estimate."""

    solver: Any
    conventions: Conventions
    differentiable: bool = False

    def __call__(self, rows: Rows, problem: Problem, theta: Any) -> Estimate:
        return estimate(rows, problem, self.solve(rows, problem, theta), self.conventions)

    def solve(self, rows: Rows, problem: Problem, theta: Any) -> Solution:
        def stage(solver: Any) -> Any:
            return Differentiable(solver) if self.differentiable else solver

        if not isinstance(problem.form.loss, Robust) or problem.setting is not None:
            return stage(self.solver)(rows, problem, theta)
        if problem.form.loss.name != "mm":
            return stage(Rescaled(self.solver))(rows, problem, theta)
        first = stage(Rescaled(self.solver))(rows, problem.with_loss(HIGH_BREAKDOWN), theta)
        return stage(self.solver)(rows, problem._replace(setting=first.setting), first.theta)


def solve(job: Job) -> tuple[Estimate, str]:
    """The estimate, and the name of the method that gave it."""
    if job.options.ar1 is True:
        _estimate_correlation(job)
    return _solve(job)


def _estimate_correlation(job: Job) -> None:
    """Leaves the job with the AR(1) coefficient that REML prefers."""
    noise = job.problem.noise
    assert isinstance(noise, Autoregressive)

    def fit_at(rho: float) -> tuple[Estimate, Any]:
        job.problem = job.problem._replace(noise=noise._replace(rho=np.asarray(rho, job.dtype)))
        return _solve(job)[0], job.log_determinant

    ordinary, _ = fit_at(0.0)
    if ordinary.status != Status.CONVERGED or ordinary.unit_root is None:
        return
    if ordinary.dof < 2:
        raise InputError("There are too few rows to estimate ar1. Pass its value.")
    if not job.problem.is_linear:
        job.start, job.absent = ordinary.values, ()
    fit_at(restricted_likelihood_rho(fit_at, job.conventions.known_noise))


def _solve(job: Job) -> tuple[Estimate, str]:
    options, problem = job.options, job.problem
    if problem.form.orthogonal:
        ordinary, _ = _solve(job.but(problem._replace(form=problem.form.but(orthogonal=False))))
        theta = jax.lax.stop_gradient(ordinary.theta) if job.traced else ordinary.theta
        if options.descends:
            return attempt_fit(job, descent_for(job), theta, job.resident()), "gradient"
        return _trust_region(job, theta), "trust_region"
    if options.descends:
        return attempt_fit(job, descent_for(job), descent_start(job), job.resident()), "gradient"
    if options.method in CLOSED_FORMS:
        require_linear(job)
    elif options.method != "auto" or not has_closed_form(problem):
        return _trust_region(job), "trust_region"
    attempt, zeros = functools.partial(attempt_fit, job), np.zeros(len(job.start), job.dtype)
    return closed_form(attempt, job.rows, job.source, zeros, options.method, options.refine)


def has_closed_form(problem: Problem) -> bool:
    return problem.is_linear and problem.form.loss is SQUARED and problem.bounds is None


def require_linear(job: Job) -> None:
    form = job.problem.form
    if not form.is_linear:
        raise InputError(
            f"method={job.options.method!r} needs a model that is linear in its parameters, but "
            f"this one is not linear in {', '.join(form.layout.names_of(~form.linear))}. Use "
            'method="auto" or "gradient", or hold those with fixed=.'
        )


def closed_form(
    attempt: Any, rows: Any, source: Source, zeros: Any, method: str, refine: bool
) -> tuple[Any, str]:
    """`attempt(solver, theta, rows)` gives a result with `theta`, `status` and `condition`."""
    if method == "normal":
        return attempt(ClosedForm(Route.NORMAL, refine, recounts=True), zeros, rows), method
    large = _is_large(rows, source)
    if method == "auto" and large:
        # A pilot fit leaves the Gram matrix only small residuals, so that no digits cancel.
        sample = _rows_like(rows, source.sample(max(2048, 4 * len(zeros))))
        pilot = attempt(ClosedForm(Route.NORMAL, refine=False), zeros, sample)
        if _suits_gram(pilot):
            solver = ClosedForm(Route.NORMAL, refine, unweighted=source.is_weighted_stream)
            result = attempt(solver, pilot.theta, rows)
            if _suits_gram(result):
                return result, "normal"
    elif method == "auto" and _is_middling(source, len(zeros)) and not is_traced():
        # Here the first answer is the pilot, and on noisy data it is already the last.
        theta, solver = zeros, ClosedForm(Route.NORMAL, refine=False, strict=True)
        for _ in range(2):
            result = attempt(solver, theta, rows)
            if _suits_gram(result):
                return result, "normal"
            if not result.condition < gram_limit(zeros):
                break
            theta = result.theta
    if method != "svd" and not large and not is_traced():
        result = attempt(ClosedForm(Route.QR, refine), zeros, rows)
        if int(result.status) != Status.ILL_CONDITIONED:
            return result, "qr"
    result = attempt(ClosedForm(Route.SVD, refine), zeros, rows)
    return result, "svd" if method == "auto" else method


def descent_start(job: Job) -> Any:
    theta = starting_point(job, optimal=not job.problem.is_linear)
    if job.absent and not job.problem.is_linear and not job.traced:
        # The search ends at the optimum, which would leave descent nothing to show.
        return displaced(job, theta)
    return theta


def attempt_fit(job: Job, solver: Any, theta: Any, rows: Any = None) -> Estimate:
    program = Fitting(solver, job.conventions, job.traced)
    return run(program, job.rows if rows is None else rows, job.problem, theta)


def _is_large(rows: Any, source: Source) -> bool:
    """Whether passes over the rows are worth saving, and can be looked at in between."""
    spread = isinstance(rows, Sharded) or (plan.is_accelerated() and not source.is_whole)
    return isinstance(rows, Chunked) or (spread and source.count > 1 << 16 and not is_traced())


def _is_middling(source: Source, size: int) -> bool:
    """Whether a Gram matrix saves enough to be tried first."""
    return source.count > 1024 and source.count * size > ALWAYS_REFINED


def _rows_like(rows: Any, sample: Block) -> Any:
    """Fed as the full rows are where that saves compiling a second program."""
    if isinstance(rows, Chunked) and not plan.is_accelerated():
        return Chunked.of(sample, rows.plan)
    return Resident.whole(sample)


def _suits_gram(result: Any) -> bool:
    return int(result.status) == Status.CONVERGED and result.condition < gram_limit(result.theta)


def gram_limit(like: Any) -> float:
    """Squaring the condition number must leave two thirds of the digits."""
    return np.finfo(like.dtype).eps ** -0.18


def _trust_region(job: Job, theta: Any = None) -> Estimate:
    options, problem = job.options, job.problem
    values, size = job.source.count * job.outputs, len(job.start)
    if values < size and not problem.is_linear and problem.ridge is None:
        raise InputError(too_few_rows(values, size))
    theta = starting_point(job) if theta is None else theta

    def solver(route: Route, projected: bool = False) -> TrustRegion:
        return TrustRegion(route, options.max_steps or DEFAULT_STEPS, options.tolerance, projected)

    if job.traced:
        return attempt_fit(job, solver(Route.SVD), theta)
    if _is_large(job.rows, job.source):
        result = attempt_fit(job, solver(Route.NORMAL), _warmed(job, solver(Route.NORMAL), theta))
    else:
        middling = _is_middling(job.source, size)
        result = attempt_fit(job, solver(Route.NORMAL if middling else Route.QR), theta)
    if int(result.status) == Status.CONVERGED:
        return result
    if result.status != Status.OUT_OF_STEPS:
        result = attempt_fit(job, solver(Route.SVD), theta)
    if options.max_steps is not None or problem.is_linear or result.status == Status.NOT_FINITE:
        return result

    if not _is_sound(result) and problem.form.linear_leaves and problem.form.loss is SQUARED:
        result = _better(result, attempt_fit(job, solver(Route.SVD, projected=True), theta))
    # Only the parameters that lost their effect are sought afresh, so that terms keep their labels.
    lost = ~np.isfinite(result.stderr) | (result.stderr > 1e3 * np.abs(result.values))
    if (
        not _is_sound(result)
        and lost.any()
        and not problem.form.orthogonal
        and problem.form.layout.all_scalar
    ):
        wanted = tuple(np.flatnonzero(lost | problem.form.linear).tolist())
        result = _better(result, attempt_fit(job, solver(Route.SVD), searched(job, theta, wanted)))
    return result


def too_few_rows(values: int, size: int) -> str:
    return (
        f"There are fewer rows of data ({values}) than parameters to fit ({size}). Add data, or "
        "hold some parameters with fixed=."
    )


def _is_sound(result: Estimate) -> bool:
    return bool(result.status == Status.CONVERGED and not np.isinf(result.stderr).any())


def _better(old: Estimate, new: Estimate) -> Estimate:
    share = 1 - 1e-6 if old.status == Status.CONVERGED else 1 + 1e-6
    return new if new.status == Status.CONVERGED and new.cost < share * old.cost else old


def _gram(rows: Rows, problem: Problem, theta: Any) -> Any:
    return rows.reduce(block_tally, problem, theta, Route.NORMAL)


def _warmed(job: Job, solver: TrustRegion, theta: Any) -> Any:
    """The fit to a sample, which saves passes over large data; `theta` if it might mislead."""
    size = min(job.source.count // 16, 16384)
    if size < 64 * len(theta) or job.options.max_steps is not None:
        return theta
    block = job.source.sample(size)
    # Where two halves of the sample disagree on a parameter's effect, it rests on too few rows.
    halves = [_rows_like(job.rows, jax.tree.map(lambda a, at=at: a[at::2], block)) for at in (0, 1)]
    problem = (
        job.problem.with_loss(SQUARED) if isinstance(job.problem.form.loss, Robust) else job.problem
    )
    tallies = [run(_gram, half, problem, theta) for half in halves]
    first, second = (np.diagonal(tally.reduced.matrix)[:-1] for tally in tallies)
    if not np.all(np.abs(first - second) < 0.1 * (first + second)):
        return theta
    pilot = attempt_fit(job, solver, theta, _rows_like(job.rows, block))
    return pilot.theta if pilot.status == Status.CONVERGED else theta

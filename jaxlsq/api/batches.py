"""`fit_many`: one model on many data sets.

Every fit first takes a few fast steps in lockstep with its chunk. Those that are not done by then
are regrouped and run one after another on the safest route, so they hold up no others.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from jaxlsq.api.arrays import as_predictors
from jaxlsq.api.job import Job
from jaxlsq.api.one_fit import OneFit
from jaxlsq.api.optimizers import descent_for
from jaxlsq.api.options import CLOSED_FORMS, Options
from jaxlsq.api.pooling import solve_pooled
from jaxlsq.api.result import Description, Fit
from jaxlsq.api.stacks import Groups, Stack
from jaxlsq.api.starting import Starting
from jaxlsq.api.strategy import Fitting, has_closed_form, require_linear
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import Each, gathered
from jaxlsq.execution.plan import fits_in_chunk
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.inference.estimate import Estimate
from jaxlsq.linalg.triangle import Route
from jaxlsq.models import as_model
from jaxlsq.problem.block import Block
from jaxlsq.problem.losses import Robust
from jaxlsq.solvers.closed_form import ClosedForm
from jaxlsq.solvers.solution import Status
from jaxlsq.solvers.trust_region import DEFAULT_STEPS, TrustRegion

Own = Callable[[np.ndarray], dict[str, Any]]
_LOCKSTEP_STEPS = 24
_STRAGGLERS_IN_CHUNK = 8


def fit_many(
    model: Any,
    x: Any,
    y: Any = None,
    start: Any = None,
    *,
    shared: Collection[str] = (),
    by: Any = None,
    batch_axes: int | None = None,
    per_fit: Collection[str] | None = None,
    **options: Any,
) -> Fit:
    """Fit `model` to each data set in `y`, of shape (..., rows). The fit's fields gain those axes.

    Args:
        x, start: As for `fit`. Like `sigma`, `weights`, `bounds` and `fixed`, each is shared by all
            fits, or has y's leading axes and so a value for each.
        shared: Parameters that are common to all the data sets: a global fit.
        by: For long data, with one y a row: the label of each row's group, or its column in x.
        batch_axes: How many of y's axes count fits. By default, all but the last.
        per_fit: The arguments that are given for each fit, where shapes cannot tell.

    A fit that fails raises nothing and affects no other: see `status` and `converged`.
    """
    settings = Options.of(**options)
    if is_traced():
        raise InputError(
            "fit_many cannot run under jit, vmap or grad. There, use jax.vmap over fit."
        )
    if settings.is_correlated or settings.x_sigma is not None:
        raise InputError(
            "fit_many does not take y_covariance, ar1 or x_sigma. Use jax.vmap over fit."
        )
    if isinstance(by, str):
        by, x = _split_off(x, by)
    model, x, y = as_model(model).adapted(x, y)
    groups = None if by is None else Groups(by, len(y))
    if groups is not None:
        x, y = jax.tree.map(groups.stacked, as_predictors(x)[0]), groups.stacked(y)
        noise = {n: groups.stacked(v) for n in ("sigma", "weights") if np.ndim(v := options.get(n))}
        settings, batch_axes = settings._replace(**noise), 1
        per_fit = ("x", "sigma", "weights", "start", "bounds", "fixed")
    with working_precision(settings.dtype, settings.device) as dtype:
        stack = Stack(model, x, y, start, settings, dtype, batch_axes, per_fit, not shared)
        if shared:
            outcome, method = (
                solve_pooled(stack, [shared] if isinstance(shared, str) else shared),
                "trust_region",
            )
        else:
            outcome, method = _solve(stack)
    estimate, dropped, own = jax.tree.map(lambda a: a.reshape(stack.shape + a.shape[1:]), outcome)
    job = stack.job
    description = Description(model, job.reading._replace(constants=[]), method, job.conventions)
    result = Fit(
        description,
        estimate,
        job.problem._replace(**own),
        dropped - (groups.padding if groups else 0),
    )
    return (
        result
        if groups is None
        else dataclasses.replace(result, groups=tuple(groups.labels.tolist()))
    )


def refit(
    job: Job, theta: Any, *, y: Any = None, weight: Any = None, bounds: Any = None
) -> Estimate:
    """The job again from `theta`, for each entry of a batch of other y, weights or bounds."""
    given = {"y": y, "weight": weight, "bounds": bounds}
    batch = {name: np.asarray(v, job.dtype) for name, v in given.items() if v is not None}
    count = len(next(iter(batch.values())))
    batch["theta"] = np.broadcast_to(np.asarray(theta, job.dtype), (count, np.shape(theta)[-1]))
    problem = job.problem if bounds is None else job.problem._replace(bounds=batch["bounds"][0])

    def own(indices: np.ndarray) -> dict[str, Any]:
        return {name: values[indices] for name, values in batch.items()}

    return _in_stages(job.but(problem), job.source.load(), own, count, None, False)[0][0]


def _split_off(table: Any, column: str) -> tuple[Any, Any]:
    names = list(table.keys() if hasattr(table, "keys") else getattr(table, "columns", ()))
    if column not in names:
        raise InputError(
            f"by={column!r} is not a column of x. Pass a table, or the labels themselves."
        )
    return table[column], {name: table[name] for name in names if name != column}


def _solve(stack: Stack) -> tuple[Any, str]:
    job = stack.job
    starting = (
        None if has_closed_form(job.problem) and not job.options.descends else Starting.of(job)
    )
    common = Block(stack.common_x, None, None)
    return _in_stages(job, common, stack.own, stack.count, starting, True)


def _in_stages(
    job: Job, common: Block, own: Own, count: int, starting: Starting | None, fresh: bool
) -> tuple[Any, str]:
    fast, safe, method = _solvers(job)
    size = fits_in_chunk(count, job.source.count * job.outputs * (len(job.start) + 1))
    block_size = (
        job.source.count if job.problem.noise or not job.problem.form.rowwise else job.plan.block
    )
    outcome: Any = None
    waiting = np.arange(count)
    for solver, lockstep in ((fast, True), (safe, False)):
        if solver is None or not len(waiting) or (lockstep and starting and starting.search):
            continue
        program = OneFit(
            Fitting(solver, job.conventions), starting, min(block_size, job.source.count), fresh
        )
        chunk = size if lockstep else min(size, _STRAGGLERS_IN_CHUNK)
        each = Each(program, lockstep)
        outcome = gathered(each, (job.problem, common), own, waiting, chunk, job.dtype, outcome)
        estimate = outcome[0]
        doubtful = (estimate.status != Status.CONVERGED) | (
            estimate.condition > _largest_condition(job)
        )
        waiting = np.flatnonzero(doubtful & (estimate.status != Status.TOO_FEW_ROWS))
    return outcome, method


def _solvers(job: Job) -> tuple[Any, Any, str]:
    """A fast solver, if there is one, a safe one, and their method's name."""
    options = job.options
    if options.descends:
        return None, descent_for(job), "gradient"
    if options.method in CLOSED_FORMS:
        require_linear(job)
    if options.method != "trust_region" and has_closed_form(job.problem):
        if options.method in ("normal", "svd"):
            return None, ClosedForm(Route(options.method), options.refine), options.method
        return ClosedForm(Route.QR, refine=False), ClosedForm(Route.SVD, options.refine), "qr"
    steps = options.max_steps or DEFAULT_STEPS // 4
    safe = TrustRegion(Route.SVD, steps, options.tolerance, keeps_history=False)
    fast = dataclasses.replace(safe, route=Route.NORMAL, max_steps=min(steps, _LOCKSTEP_STEPS))
    # Re-estimating a scale takes each fit its own number of rounds.
    rescales = isinstance(job.problem.form.loss, Robust) and job.problem.setting is None
    return None if rescales else fast, safe, "trust_region"


def _largest_condition(job: Job) -> float:
    return float(np.finfo(job.dtype).eps ** -0.25)

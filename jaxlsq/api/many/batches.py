"""`fit_many`: one model on many data sets."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_predictors
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.many.one_fit import Common
from jaxlsq.api.many.pooling import solve_pooled
from jaxlsq.api.many.residuals import batch_residuals
from jaxlsq.api.many.stacks import Groups, Stack
from jaxlsq.api.many.stages import Batch
from jaxlsq.api.many.starts import solve_from_starts
from jaxlsq.api.results.result import Description, Fit
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import as_slice
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.inference.estimate import Estimate
from jaxlsq.models import as_model
from jaxlsq.models.prepared import Prepared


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
        sigma, weights = (
            groups.stacked(v) if np.ndim(v) else v for v in (settings.sigma, settings.weights)
        )
        settings, batch_axes = settings._replace(sigma=sigma, weights=weights), 1
        per_fit = ("x", "sigma", "weights", "start", "bounds", "fixed")
    with working_precision(settings.dtype, settings.device) as dtype:
        stack = Stack(
            Prepared(model), x, y, start, settings, dtype, batch_axes, per_fit, not shared
        )
        shared = [shared] if isinstance(shared, str) else shared
        if shared:
            outcome, method = solve_pooled(stack, shared), "trust_region"
        else:
            batch = solve_from_starts(stack)
            outcome, method = batch.outcome, batch.method
    estimate, dropped, own = jax.tree.map(lambda a: a.reshape(stack.shape + a.shape[1:]), outcome)
    job, keys = stack.job, None
    description = dataclasses.replace(Description.of(job, settings, method), model=model)
    if groups is not None:
        dropped, keys = dropped - groups.padding, tuple(groups.labels.tolist())
    problem = job.problem._replace(**own)
    residuals = functools.partial(batch_residuals, stack, groups)
    return Fit(description, estimate, problem, dropped, groups=keys, find_residuals=residuals)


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
        return {name: values[as_slice(indices)] for name, values in batch.items()}

    common = Common(problem, job.source.load(), clean=weight is None)
    return Batch(job.but(problem), common, own, count, fresh=False).solve().estimate


def _split_off(table: Any, column: str) -> tuple[Any, Any]:
    names = list(table.keys() if hasattr(table, "keys") else getattr(table, "columns", ()))
    if column not in names:
        raise InputError(
            f"by={column!r} is not a column of x. Pass a table, or the labels themselves."
        )
    return table[column], {name: table[name] for name in names if name != column}

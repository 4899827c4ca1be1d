"""Percentile intervals from refits to resampled data."""

import numbers
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.many.batches import refit
from jaxlsq.errors import FitWarning, InputError
from jaxlsq.problem.block import Block, as_real, per_row
from jaxlsq.problem.losses import SQUARED, Robust
from jaxlsq.problem.noise import Correlated
from jaxlsq.solvers.solution import Status

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_SCHEMES = ("residuals", "rows")
_VALUES_AT_ONCE = 1 << 22
_FAILURES_OVERLOOKED = 0.01

Draw = Callable[[np.random.Generator, int], dict[str, np.ndarray]]


def bootstrap_ends(
    fit: "Fit", job: Job, level: float, resamples: int, seed: int, resample: str | None
) -> np.ndarray:
    """The low and high ends for each free parameter."""
    fewest = int(np.ceil(2 / (1 - level) - 1e-9))
    if not isinstance(resamples, numbers.Integral) or resamples < fewest:
        raise InputError(
            f"resamples must be a whole number, and at least {fewest} to reach the tails of a "
            f"{100 * level:g}% interval, not {resamples!r}."
        )
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    block = job.source.load()
    weight = np.ones(len(block.y), job.dtype) if block.weight is None else np.asarray(block.weight)
    block = block._replace(y=np.asarray(block.y), weight=weight)
    draw = _rows(block) if _scheme(fit, resample) == "rows" else _residuals(fit, job, block)
    generator, batch = np.random.default_rng(seed), max(_VALUES_AT_ONCE // block.y.size, 1)
    parts = []
    for done in range(0, resamples, batch):
        found: Any = refit(job, fit.estimate.theta, **draw(generator, min(batch, resamples - done)))
        usable = (found.status == Status.CONVERGED)[:, None] & ~np.isinf(found.stderr)
        parts.append(np.where(usable, found.values, np.nan))
    return _percentiles(fit, np.concatenate(parts), level)


def _scheme(fit: "Fit", resample: str | None) -> str:
    form = fit.problem.form
    if form.orthogonal:
        raise InputError('There is no bootstrap with x_sigma. Use method="profile".')
    additive = form.loss is SQUARED or isinstance(form.loss, Robust)
    if resample is None:
        uneven = fit.description.sandwich is not None and fit.problem.noise is None
        return "residuals" if additive and not uneven else "rows"
    if resample not in _SCHEMES:
        raise InputError(f"Unknown resample {resample!r}. {choices(resample, _SCHEMES)}")
    if resample == "residuals" and not additive:
        raise InputError(
            f'The {form.loss.name} loss has no residuals to swap. Use resample="rows".'
        )
    if resample == "rows" and (isinstance(form.loss, Robust) or fit.problem.noise is not None):
        cause = "a robust loss" if fit.problem.noise is None else "correlated noise"
        raise InputError(f'Rows cannot be resampled with {cause}. Use resample="residuals".')
    return resample


def _rows(block: Block) -> Draw:
    """A row that is drawn k times counts k times in the cost."""
    used = (block.weight != 0).reshape(len(block.y), -1).any(axis=1)

    def draw(generator: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        times = np.zeros((count, len(used)), block.weight.dtype)
        times[:, used] = generator.multinomial(
            used.sum(), np.full(used.sum(), 1 / used.sum()), count
        )
        return {"weight": per_row(np.sqrt(times), block.weight[None]) * block.weight}

    return draw


def _residuals(fit: "Fit", job: Job, block: Block) -> Draw:
    """Whole rows of whitened residuals, rescaled for what fitting took out of them."""
    weight = np.broadcast_to(per_row(block.weight, block.y), block.y.shape)
    used, noise = weight != 0, fit.problem.noise
    residuals = np.where(used, as_real(np.asarray(fit.residuals)), 0).astype(job.dtype)
    whitened = np.asarray(fit.problem.whiten(residuals * weight))
    pool = whitened[used.reshape(len(used), -1).all(axis=1)]
    if len(pool) < 2:
        raise InputError('Too few rows are complete to swap their residuals. Use resample="rows".')
    if fit.problem.form.loss is SQUARED:
        pool = pool - pool.mean(axis=0)
        if not pool.any():  # an exact fit has no scatter to lend its shape to a known noise
            pool = np.random.default_rng(0).standard_normal(pool.shape)
        pool = pool * np.sqrt(fit.estimate.variance / np.mean(pool**2))
    else:
        pool = pool * np.sqrt(fit.estimate.count / fit.dof)
    fitted, scale = block.y - residuals, used / np.where(used, weight, 1)

    def draw(generator: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        errors = _coloured(noise, pool[generator.integers(len(pool), size=(count, len(used)))])
        return {"y": (fitted + scale * errors).astype(job.dtype)}

    return draw


def _coloured(noise: Any, errors: np.ndarray) -> np.ndarray:
    """The inverse of the noise's `whiten`."""
    if noise is None:
        return errors
    if isinstance(noise, Correlated):
        return errors @ np.asarray(noise.factor).T
    count = errors.shape[-1]
    carried, previous = np.asarray(noise.carried(count)), np.asarray(noise.previous(count))
    series = np.ascontiguousarray((errors * np.sqrt(1 - carried**2)).T)
    for row in np.flatnonzero(carried):
        series[row] += carried[row] * series[previous[row]]
    return series.T


def _percentiles(fit: "Fit", values: np.ndarray, level: float) -> np.ndarray:
    determined = ~np.isinf(np.asarray(fit.estimate.stderr))
    failed = np.isnan(values).mean(axis=0)
    if names := fit.layout.names_of(determined & (failed > _FAILURES_OVERLOOKED)):
        message = (
            f"Up to {failed[determined].max():.0%} of the resamples did not converge or did not "
            f"determine {', '.join(names)}. They are left out, so the intervals may be too narrow."
        )
        warnings.warn(message, FitWarning, stacklevel=5)
    ends = np.where(determined, np.nan, [[-np.inf], [np.inf]]).astype(values.dtype)
    for entry in np.flatnonzero(determined & (failed < 1)):
        ends[:, entry] = np.nanquantile(values[:, entry], [(1 - level) / 2, (1 + level) / 2])
    return ends

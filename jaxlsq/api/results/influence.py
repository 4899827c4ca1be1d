"""Diagnostics of single rows and of the design, from blocked passes over a fit's data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.results.leading import to_user_matrix
from jaxlsq.api.results.prediction import require_covariance
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import borrow
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.execution.sharded import Sharded
from jaxlsq.execution.workers import in_parallel
from jaxlsq.inference import row_sums
from jaxlsq.inference.distributions import critical_value
from jaxlsq.linalg.inverse import invert
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.losses import SQUARED, Custom, Robust
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import block_tally

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_FALSE_ALARMS = 0.05  # the chance that sound data has any row called an outlier
_LARGE_DISTANCE = 1.0


@dataclasses.dataclass(frozen=True)
class Influence:
    """Arrays are shaped like y, with a last axis of two if it is complex; NaN where unused."""

    leverage: np.ndarray
    residuals: np.ndarray  # whitened
    variance: float
    dof: int | None  # None unless `variance` is the mean square of these residuals
    rank: int
    rounding: float  # in a leverage
    normal: bool  # whether the residuals should be normal, and are more than rounding
    resistant: bool  # whether the loss itself limits a row's influence

    @functools.cached_property
    def standardized(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self.residuals / np.sqrt(self.variance * (1 - self.leverage))
        values[self.pinned] = np.nan
        return _frozen(values)

    @functools.cached_property
    def studentized(self) -> np.ndarray:
        return _frozen(self.studentized_at(slice(None)))

    def studentized_at(self, rows: Any) -> np.ndarray:
        """Each residual against the scatter of the others."""
        values = self.standardized[rows]
        if self.dof is None:
            return values
        with np.errstate(all="ignore"):
            return values / np.sqrt(np.maximum(self.dof - values**2, 0) / (self.dof - 1 or np.nan))

    @functools.cached_property
    def cooks_distance(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return _frozen(self.standardized**2 * self.leverage / (1 - self.leverage) / self.rank)

    @functools.cached_property
    def outliers(self) -> np.ndarray:
        if not self.normal or (self.dof is not None and self.dof < 2):
            return np.zeros(0, np.intp)
        level = 1 - _FALSE_ALARMS / self._used.size
        limit = critical_value(level, None if self.dof is None else self.dof - 1) ** 2
        if self.dof is not None:  # the same test on the standardised residuals, which are cheaper
            limit *= self.dof / (self.dof - 1 + limit)
        return _rows_where(np.abs(self.standardized) > limit**0.5)

    @functools.cached_property
    def influential(self) -> np.ndarray:
        flags = self.pinned.copy()
        if not self.resistant:
            # A bound that takes no division spares most rows of a large fit the full formula.
            largest = np.fmax.reduce(np.abs(self.standardized), axis=None) ** 2
            if np.nanmax(self.leverage) * (largest + self.rank) >= _LARGE_DISTANCE * self.rank:
                flags |= self.cooks_distance > _LARGE_DISTANCE
        return _rows_where(flags)

    @functools.cached_property
    def durbin_watson(self) -> float:
        steps, used = np.diff(self._used, axis=0).ravel(), self._used.ravel()
        with np.errstate(invalid="ignore"):
            return np.einsum("i,i", steps, steps) / np.einsum("i,i", used, used)

    @functools.cached_property
    def pinned(self) -> np.ndarray:
        """The values that the fit must pass through, whatever they are."""
        return self.leverage >= 1 - self.rounding

    @functools.cached_property
    def _used(self) -> np.ndarray:
        rows = self.residuals.reshape(len(self.residuals), -1)
        unused = np.isnan(rows)
        return np.nan_to_num(rows[~unused.all(axis=1)]) if unused.any() else rows


def influence(fit: "Fit") -> Influence:
    estimate, loss = fit.estimate, fit.problem.form.loss
    job, problem = with_data(fit, "Diagnostics"), _unbent(fit)
    # A summary is often printed by one process alone, which must not wait for the others.
    if isinstance(job.rows, Sharded) and job.rows.mesh.is_multi_process:
        raise InputError(
            "Diagnostics need every row in one process; these are spread over several."
        )
    resistant = problem.form.loss is not loss
    with fit.precision():
        root = estimate.unit_root
        if resistant:
            tally = reduced(job, block_tally, problem, estimate.theta, Route.QR)
            root = run(_inverse_root, problem, tally, estimate.theta, estimate.held)
        both = _each_row(job, problem, estimate.theta, root)
    shape, is_complex = fit.description.reading.outputs
    leverage, residuals = (part.reshape(-1, *shape, *[2] * is_complex) for part in both)
    exact = not loss.fixes_noise and estimate.rss**0.5 <= 100 * estimate.floor
    return Influence(
        leverage=_frozen(np.minimum(leverage, 1, out=leverage)),
        residuals=residuals,
        variance=float(estimate.variance),
        dof=fit.error_dof if loss is SQUARED else None,
        rank=int(estimate.rank),
        rounding=leverage_rounding(fit),
        normal=not (loss.fixes_noise or exact),
        resistant=bool(resistant or exact),
    )


def leverage_rounding(fit: "Fit") -> Any:
    eps = np.finfo(fit.estimate.theta.dtype).eps
    return min(1e3 * eps * np.fmax(fit.estimate.condition, 1), eps**0.25)


def variance_inflation(fit: "Fit") -> Any:
    """By how much collinearity multiplies each parameter's variance; 1 for an intercept."""
    job, theta = with_data(fit, "Variance inflation factors"), fit.estimate.theta
    with fit.precision():
        factor = reduced(job, row_sums.design_with_constant, _unbent(fit), theta).matrix
    columns = np.linalg.solve(to_user_matrix(fit).T, factor[:, 1:].T).T
    lengths, eps = np.linalg.norm(columns[1:], axis=0), np.finfo(theta.dtype).eps
    varies = lengths > 1e3 * eps * np.abs(columns[0])
    _, singular, right = np.linalg.svd(columns[1:, varies] / lengths[varies], full_matrices=False)
    factors = np.ones_like(theta)
    factors[varies] = np.sum((right.T / np.maximum(singular, eps)) ** 2, axis=1)
    factors[np.isinf(fit.estimate.stderr)] = np.inf
    return fit.by_name(fit.with_fixed(factors, np.nan))


def with_data(fit: "Fit", wanted: str) -> Job:
    """The job of one finished fit that still holds its data."""
    if fit.kept is None or (job := fit.job()).traced:
        raise InputError(
            f"{wanted} need the data of a single fit. This one holds none: it was loaded, "
            "streamed, fitted as one of many, or made under jit, vmap or grad. Call jaxlsq.fit "
            "on the data."
        )
    require_covariance(fit)
    if not np.isfinite(np.asarray(fit.estimate.unit_root)).all():
        raise InputError(f"{wanted} need a fit that succeeded. {fit.message}")
    return job


def reduced(job: Job, function: Callable[..., Any], *args: Any) -> Any:
    return run(_Reducing(function), job.rows, *args)


@dataclasses.dataclass(frozen=True)
class _Reducing:
    function: Callable[..., Any]

    def __call__(self, rows: Any, *args: Any) -> Any:
        return rows.reduce(self.function, *args)


def _unbent(fit: "Fit") -> Problem:
    """A robust loss would hide the very rows that diagnostics look for."""
    bends = isinstance(fit.problem.form.loss, Robust | Custom)
    return fit.problem.with_loss(SQUARED) if bends else fit.problem


def _inverse_root(problem: Problem, tally: Any, theta: Any, held: Any) -> Any:
    triangle = problem.penalized(tally, theta).reduced.triangle(len(theta))
    return invert(triangle.factor, triangle.projection[:, 0], Route.SVD, held).root


def _by_kind(function: Callable[..., Any], rows: Resident, *args: Any) -> Any:
    return rows.map(function, *args).swapaxes(0, 1)


def _mapped(rows: Resident, *args: Any) -> Any:
    return compiled(_by_kind, one_core=True)(row_sums.leverage_and_residual, rows, *args)


def _each_row(job: Job, *args: Any) -> np.ndarray:
    count, rows = job.source.count, job.rows
    if isinstance(rows, Sharded):
        rows = Resident(jax.tree.map(np.asarray, job.source.load()), None, rows.size)
    both = np.empty((2, count, job.outputs), job.dtype)
    if isinstance(rows, Chunked):
        size, capacity = rows.plan.block, rows.plan.capacity

        def fill(span: slice) -> None:
            block = rows.load(span)
            data = jax.tree.map(lambda leaf: borrow(leaf, capacity, size), block)
            values = _mapped(Resident(data, np.int32(len(block.y)), size), *args)
            both[:, span] = np.asarray(values)[:, : len(block.y)]

        list(in_parallel(fill, rows.pieces(), job.dtype, args))
        return both
    values = np.asarray(_mapped(rows, *args))
    # Where the arrays are not padded, the last block steps back over rows that it has seen.
    whole = count if rows.count is not None else count - count % rows.size
    both[:, :whole] = values[:, :whole]
    both[:, whole:] = values[:, values.shape[1] - (count - whole) :]
    return both


def _rows_where(flags: np.ndarray) -> np.ndarray:
    return _frozen(np.unique(np.flatnonzero(flags) // flags[0].size))


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array

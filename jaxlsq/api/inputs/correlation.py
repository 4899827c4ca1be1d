"""`y_covariance` and `ar1`: checked, and turned into noise that whitens rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_array, floating
from jaxlsq.errors import InputError
from jaxlsq.inference.estimate import Estimate
from jaxlsq.problem.block import Block, namespace
from jaxlsq.problem.noise import Autoregressive, Correlated

_LARGEST_RHO = 0.99999


def split_covariance(value: Any, dtype: np.dtype, y_shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The standard deviations and the correlation matrix."""
    matrix = floating(as_array(value, "y_covariance"), dtype)
    if matrix.shape != y_shape[:1] * 2 or matrix.dtype.kind == "c":
        raise InputError(
            f"y_covariance must be a real matrix of shape {y_shape[:1] * 2}, not {matrix.shape}. "
            "For independent errors pass sigma."
        )
    variances = matrix.diagonal()
    concrete = not isinstance(matrix, jax.core.Tracer)
    if concrete and not (np.isfinite(matrix).all() and (variances > 0).all()):
        raise InputError(
            "y_covariance is not positive definite: it must be finite, with a positive diagonal."
        )
    sigma = variances**0.5
    correlation = matrix / sigma
    correlation /= sigma[:, None]
    if concrete and not _is_symmetric(correlation):
        raise InputError(
            "y_covariance is not symmetric. Pass the whole matrix, not a triangle or a factor."
        )
    return sigma, correlation


def _is_symmetric(matrix: Any, band: int = 64) -> bool:
    """A band of rows at a time, which stays in the cache while it is transposed."""
    return all(
        abs(matrix[at : at + band, at:] - matrix[at:, at : at + band].T).max() <= 1e-6
        for at in range(0, len(matrix), band)
    )


def correlated(correlation: Any, block: Block) -> Correlated:
    """Leaving a row out means taking its row and column out, not those of the factor."""
    xp, used = namespace(correlation, block), block.weight != 0
    matrix = correlation
    if xp is not np or not used.all():
        matrix = xp.where(used & used[:, None], matrix, xp.eye(len(used), dtype=matrix.dtype))
    return Correlated(_definite_factor(matrix) if xp is np else xp.linalg.cholesky(matrix))


def _definite_factor(matrix: np.ndarray) -> np.ndarray:
    """Overwrites the matrix. LAPACK is given its transpose, which is laid out as it wants."""
    from scipy.linalg import get_lapack_funcs

    measure, factorize, reciprocal_condition = get_lapack_funcs(
        ("lange", "potrf", "pocon"), (matrix,)
    )
    norm, least = measure("I", matrix.T), 8 * np.finfo(matrix.dtype).eps
    upper, failed = factorize(matrix.T, overwrite_a=True)
    # Rounding gives half of all singular matrices a factor, whose last pivot would rule the fit.
    if failed or reciprocal_condition(upper, norm)[0] < least:
        raise InputError(
            "y_covariance is not positive definite. One estimated from no more samples than it "
            "has rows never is; add a little to its diagonal."
        )
    return upper.T


def autoregressive(rho: Any, block: Block) -> Autoregressive:
    xp = namespace(block)
    if block.weight is None or (xp is np and block.weight.all()):
        return Autoregressive(rho)
    used, rows = block.weight != 0, xp.arange(len(block.y), dtype=np.int32)
    latest = xp.maximum.accumulate(xp.where(used, rows, -1))
    previous = xp.concatenate([xp.full(1, -1, np.int32), latest[:-1]])
    gap = xp.where(used & (previous >= 0), rows - previous, 0)
    return Autoregressive(rho, gap.astype(block.y.dtype))


def log_determinant(noise: Any, count: int) -> Any:
    """Of the correlation matrix."""
    if isinstance(noise, Correlated):
        return 2 * np.log(noise.factor.diagonal()).sum()
    return 0.0 if noise is None else np.log1p(-(noise.carried(count) ** 2)).sum()


def restricted_likelihood_rho(
    fit_at: Callable[[float], tuple[Estimate, Any]], known: bool
) -> float:
    """The AR(1) coefficient by REML. `fit_at(rho)` gives the estimate and `log_determinant`."""
    from scipy.optimize import minimize_scalar

    def deviance(stretched: float) -> float:
        estimate, log_determinant = fit_at(np.tanh(stretched))
        norms = np.asarray(estimate.norms)
        scaled = np.asarray(estimate.unit_root) * norms[:, None]
        singular = np.linalg.svd(np.nan_to_num(scaled), compute_uv=False)[: estimate.rank]
        norms = norms[~estimate.held]
        information = 2 * (np.log(norms[norms > 0]).sum() - np.log(singular).sum())
        misfit = estimate.rss if known else estimate.dof * np.log(estimate.rss + estimate.floor**2)
        return float(misfit + log_determinant + information)

    limit = np.arctanh(_LARGEST_RHO)
    grid = np.array([-limit, -2, -1, 0, 1, 2, 3, limit])
    best = int(np.clip(np.nanargmin([deviance(point) for point in grid]), 1, len(grid) - 2))
    found = minimize_scalar(deviance, bounds=grid[[best - 1, best + 1]], options={"xatol": 1e-7})
    return float(np.tanh(found.x))

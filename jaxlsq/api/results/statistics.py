"""Tests and measures of fit, with the meanings that statsmodels gives them."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.results.leading import for_each_fit
from jaxlsq.api.results.prediction import require_covariance
from jaxlsq.errors import InputError
from jaxlsq.inference import distributions
from jaxlsq.inference.estimate import Estimate
from jaxlsq.inference.propagation import basis_matrix
from jaxlsq.linalg.dense import matmul
from jaxlsq.problem.block import namespace, per_row
from jaxlsq.problem.losses import SQUARED, Poisson
from jaxlsq.problem.problem import Problem

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit


def tests(fit: "Fit") -> tuple[Any, Any]:
    """t and p for each entry of `values`; NaN if it is fixed, at a bound or undetermined."""
    errors = fit.with_fixed(fit.estimate.stderr, np.nan)
    xp = namespace(errors)
    with np.errstate(all="ignore"):
        t, dof = xp.where(xp.isfinite(errors), fit.values / errors, np.nan), fit.error_dof
    with fit.precision():
        return t, distributions.two_sided(t, None if dof is None else dof[..., None])


def correlation(fit: "Fit") -> Any:
    """Of the parameters, in the order of `labels`; NaN for one without a finite error."""
    errors = fit.errors
    with np.errstate(all="ignore"):
        return fit.covariance / errors[..., None] / errors[..., None, :]


def adjusted_r_squared(fit: "Fit") -> Any:
    """R², less what the parameters would explain by chance."""
    return 1 - (1 - fit.r_squared) * _ratio(fit.estimate.count - _constants(fit), fit.dof)


def reduced_chi_square(fit: "Fit") -> Any:
    """`rss / dof`; under a likelihood's loss, the deviance over `dof`."""
    if fit.problem.form.loss.fixes_noise:
        return _ratio(_deviance(fit), fit.dof)
    return _ratio(fit.rss, fit.dof)


def f_statistic(fit: "Fit") -> Any:
    """The model against a constant, or against zero if it is known to have no intercept."""
    form, between = fit.problem.form, fit.rank - _constants(fit)
    if form.loss is not SQUARED or form.orthogonal or fit.problem.ridge is not None:
        return np.nan * fit.rss
    if fit.description.sandwich is not None:
        return _wald_statistic(fit, between)
    with np.errstate(all="ignore"):
        f = _ratio(fit.r_squared, between) / _ratio(1 - fit.r_squared, fit.dof)
    return namespace(f).where(f >= 0, f, np.nan)[()]


def f_p_value(fit: "Fit") -> Any:
    """The chance of so large an `f_statistic` if the model explained nothing."""
    with fit.precision():
        return distributions.f_tail(f_statistic(fit), fit.rank - _constants(fit), fit.dof)


def pearson_r(fit: "Fit") -> Any:
    """The correlation of x and y, weighted as the fit was, where the model is a straight line."""
    form, slopes = fit.problem.form, _slopes(fit)
    ordinary = form.loss is SQUARED and fit.problem.ridge is None and fit.problem.bounds is None
    if ordinary and form.is_linear and not form.layout.fixed and list(slopes) == [False, True]:
        xp = namespace(fit.values)
        return xp.sign(fit.values[..., 1]) * xp.sqrt(xp.maximum(fit.r_squared, 0))
    with fit.precision():
        block = fit.job().source.load()
    leaves = jax.tree.leaves(block.x)
    if len(leaves) != 1 or not leaves[0].size == block.y.size == len(block.y):
        raise InputError("Pearson's r needs one predictor and one real output. See r_squared.")
    weights = None if block.weight is None else block.weight**2
    moments = namespace(block).cov(leaves[0].ravel(), block.y, aweights=weights)
    with np.errstate(all="ignore"):
        return moments[0, 1] / moments[0, 0] ** 0.5 / moments[1, 1] ** 0.5


def condition_number(fit: "Fit") -> Any:
    """Of the weighted Jacobian in the user's parameters and units."""
    require_covariance(fit)
    return for_each_fit(_condition, fit)


def log_likelihood(fit: "Fit") -> Any:
    """At the estimate: normal (its scale known, or at its best), Poisson or binomial."""
    loss, count, xp = fit.problem.form.loss, fit.estimate.count, namespace(fit.rss)
    if fit.problem.form.orthogonal or not (loss is SQUARED or loss.fixes_noise):
        cause = "x_sigma" if fit.problem.form.orthogonal else f"loss={loss.name!r}"
        raise InputError(
            f"A fit with {cause} has no likelihood, and so no AIC or BIC. Compare such fits by "
            "cross-validation."
        )
    if loss.fixes_noise:
        return _saturated(fit) - _deviance(fit) / 2
    with np.errstate(divide="ignore"):
        known = fit.description.conventions.known_noise
        misfit = fit.rss if known else count * (xp.log(fit.rss / count) + 1)
    return _log_jacobian(fit) - (misfit + count * math.log(2 * math.pi)) / 2


def aic(fit: "Fit") -> Any:
    """Akaike's criterion. As in statsmodels, the noise's scale does not count as a parameter."""
    return 2 * fit.rank - 2 * fit.log_likelihood


def bic(fit: "Fit") -> Any:
    """Schwarz's criterion, counting parameters as `aic` does."""
    return namespace(fit.rss).log(fit.estimate.count) * fit.rank - 2 * fit.log_likelihood


def is_regression(fit: "Fit") -> bool:
    """Whether the model is linear and known to contain what `f_statistic` compares it with."""
    known = not _slopes(fit).all() or not fit.description.conventions.centred
    return fit.problem.is_linear and known and not fit.layout.fixed


def _slopes(fit: "Fit") -> np.ndarray:
    """The free entries that are not a stock model's intercept."""
    layout, spared = fit.layout, fit.problem.form.spared
    return layout.mask([leaf for leaf, name in enumerate(layout.owners) if name not in spared])


def _constants(fit: "Fit") -> int:
    shape, is_complex = fit.description.reading.outputs
    return fit.description.conventions.centred * math.prod(shape) * (1 + is_complex)


def _ratio(value: Any, count: Any) -> Any:
    xp = namespace(value, count)
    return value / xp.where(count > 0, count, np.nan)


def _wald_statistic(fit: "Fit", between: int) -> Any:
    """A basis leaves the intercept to itself, so its other entries are zero when the slopes are."""
    slopes, estimate = _slopes(fit), fit.estimate
    if not is_regression(fit) or not 0 < between == slopes.sum():
        return np.nan * fit.rss
    root, theta = np.asarray(estimate.root)[slopes], np.asarray(estimate.theta)[slopes]
    scale = np.linalg.norm(root, axis=1)
    if not np.all(scale > 0):
        return np.nan * fit.rss
    return np.sum(np.linalg.lstsq(root / scale[:, None], theta / scale)[0] ** 2) / between


def _condition(problem: Problem, estimate: Estimate) -> Any:
    root = estimate.root if estimate.unit_root is None else estimate.unit_root
    assert root is not None
    root = matmul(basis_matrix(problem, estimate.theta), root)
    sound = jnp.all(jnp.isfinite(root))  # LAPACK may not return from a matrix that holds NaN
    singular = jnp.linalg.svd(jnp.where(sound, root, 0), compute_uv=False)
    ratio = singular[0] / singular[estimate.rank - 1]
    return jnp.where(jnp.any(jnp.isinf(estimate.stderr)), jnp.inf, ratio)


def _deviance(fit: "Fit") -> Any:
    if fit.problem.ridge is None:
        return fit.cost
    return fit.cost - fit.problem.ridge * (fit.estimate.values[..., _slopes(fit)] ** 2).sum(axis=-1)


def _weighted_y(fit: "Fit") -> tuple[Any, Any, Any]:
    if fit.kept is None:
        raise InputError(
            "This likelihood depends on the data, which this fit does not hold: it was loaded, "
            "streamed, fitted as one of many, or passed through a JAX transformation."
        )
    with fit.precision():
        job = fit.job()
        block = job.source.load()
    weight = np.ones(1) if block.weight is None else per_row(block.weight, block.y)
    return job, block.y, namespace(block).broadcast_to(weight, block.y.shape)


def _log_jacobian(fit: "Fit") -> Any:
    """Of the map that whitens the residuals."""
    if not fit.description.conventions.weighted and fit.problem.noise is None:
        return 0.0
    job, _, weight = _weighted_y(fit)
    xp = namespace(weight)
    correlated = 0.0 if fit.problem.noise is None else job.log_determinant
    return xp.log(xp.where(weight > 0, weight, 1)).sum() - correlated / 2


def _saturated(fit: "Fit") -> Any:
    """The log-likelihood of a model that passes through every y."""
    from scipy import special

    _, y, weight = _weighted_y(fit)
    functions = special if namespace(y) is np else jax.scipy.special
    if isinstance(fit.problem.form.loss, Poisson):
        terms = functions.xlogy(y, y) - y - functions.gammaln(y + 1)
    else:
        terms = -functions.entr(y) - functions.entr(1 - y)
    return (weight**2 * terms).sum()

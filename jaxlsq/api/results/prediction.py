"""A fitted model at new x, and the bands about it."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_array
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.results.evaluation import prepared
from jaxlsq.api.results.leading import for_each_row, rows_last
from jaxlsq.errors import InputError
from jaxlsq.inference.distributions import critical_value
from jaxlsq.inference.propagation import Band, Point, band_ends, response
from jaxlsq.problem.block import from_real, namespace

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_KINDS = ("confidence", "prediction")


def predict(fit: "Fit", x: Any) -> Any:
    """`x` is encoded already, as it is for `interval`."""
    with fit.precision() as dtype:
        x, single = prepared(fit.description.reading, x, dtype)
        return _like_y(fit, for_each_row(response, fit, Point(fit.estimate.theta), x), single)


def interval(
    fit: "Fit", x: Any, kind: str, level: float, sigma: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    if kind not in _KINDS:
        raise InputError(f"Unknown kind {kind!r}. {choices(kind, _KINDS)}")
    if kind == "confidence" and (sigma is not None or weights is not None):
        raise InputError('sigma and weights describe new rows, so they need kind="prediction".')
    estimate = fit.estimate
    with fit.precision() as dtype:
        critical = critical_value(level, fit.error_dof)
        require_covariance(fit)
        x, single = prepared(fit.description.reading, x, dtype)
        xp, beside = namespace(estimate.variance, critical), []
        noise = xp.zeros(fit.shape, dtype)
        if kind == "prediction":
            spread = _new_sigma(fit, x, _row_count(fit, x), sigma, weights).astype(dtype)
            beside = [spread] * (spread.size != 1)
            noise = estimate.variance**0.5 * (1 if beside else spread.ravel()[0])
        band = Band(Point.of(estimate), xp.full(fit.shape, critical, dtype), noise)
        low, high = for_each_row(band_ends, fit, band, x, *beside)
        return _like_y(fit, low, single), _like_y(fit, high, single)


def _row_count(fit: "Fit", x: Any) -> int:
    """A model that reads no x gives as many rows as it was fitted to."""
    leaves = jax.tree.leaves(x) or fit.problem.form.program.closed.out_avals
    return leaves[0].shape[0]


def require_covariance(fit: "Fit") -> None:
    if fit.estimate.root is None:
        raise InputError("This fit has too many parameters for their covariance to be formed.")


def _like_y(fit: "Fit", values: Any, single: bool) -> Any:
    outputs = fit.description.reading.outputs
    values = rows_last(values, fit.shape, lambda rows: from_real(rows, *outputs))
    return values[(slice(None),) * len(fit.shape) + (0,)] if single else values


def _new_sigma(fit: "Fit", x: Any, count: int, sigma: Any, weights: Any) -> Any:
    """Of the new rows, relative to a row of unit weight: (1 or rows,) or (rows, real outputs)."""
    if (loss := fit.problem.form.loss).fixes_noise:
        raise InputError(
            f"A new outcome under loss={loss.name!r} is discrete, so it has no prediction band. "
            'kind="confidence" gives the band of its mean.'
        )
    if sigma is not None and weights is not None:
        raise InputError("Pass sigma or weights, not both: weights are 1 / sigma**2.")
    if sigma is None and weights is None:
        if not fit.description.conventions.weighted:
            return np.ones(1)
        name, noise = _fitted_noise(fit, x)
    else:
        name = "weights" if sigma is None else "sigma"
        noise = as_array(weights if sigma is None else sigma, name)
        if noise.dtype.kind == "c" or (isinstance(noise, np.ndarray) and (noise < 0).any()):
            raise InputError(f"{name} must be real and not negative.")
    shape, is_complex = fit.description.reading.outputs
    if noise.size == 1 or noise.shape in ((count,), (count, 1)):
        noise = noise.reshape(-1)
    elif noise.shape == (count, *shape):
        noise = noise.reshape(count, -1).repeat(1 + is_complex, axis=1)
    else:
        raise InputError(
            f"{name} has shape {noise.shape} but x has {count} rows. Pass one number for each "
            "row, or for each value, or one for all."
        )
    with np.errstate(divide="ignore"):
        return noise if name == "sigma" else noise**-0.5


def _fitted_noise(fit: "Fit", x: Any) -> tuple[str, Any]:
    """The fit's own noise, where it plainly applies: all rows are alike, or x is the fitted x."""
    if (uniform := fit.description.uniform_noise) is not None:
        return uniform[0], np.array([uniform[1]])
    if fit.kept is not None and not (job := fit.job()).traced and job.source.noise is not None:
        source = job.source
        noise = np.asarray(source.noise)
        used = noise[noise > 0]
        if used.min() == used.max():
            return source.noise_name, used[:1]
        pairs = zip(jax.tree.leaves(x), jax.tree.leaves(source.x), strict=True)
        if all(np.array_equal(new, old, equal_nan=True) for new, old in pairs):
            return source.noise_name, noise
    raise InputError(
        "This fit is weighted, so a prediction band depends on how noisy the new rows are. Pass "
        "their sigma= or weights=, on the scale that the fit used."
    )

"""Confidence intervals for the parameters."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.inputs.values import choices
from jaxlsq.api.results.influence import with_data
from jaxlsq.errors import InputError
from jaxlsq.inference.distributions import checked_level, critical_value
from jaxlsq.problem.block import namespace
from jaxlsq.problem.losses import SQUARED, Custom, Robust

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_METHODS = ("wald", "profile", "bootstrap")


def confint(
    fit: "Fit", level: float, method: str, resamples: int, seed: int, resample: str | None
) -> Any:
    if method not in _METHODS:
        raise InputError(f"Unknown method {method!r}. {choices(method, _METHODS)}")
    level = checked_level(level)
    if method == "wald" or (method == "profile" and _is_quadratic(fit)):
        ends = wald(fit, level)
    else:
        ends = _by_refitting(fit, level, method, resamples, seed, resample)
    low, high = map(fit.by_name, ends)
    return (low, high) if fit.description.bare else {name: (low[name], high[name]) for name in low}


def wald(fit: "Fit", level: float) -> tuple[Any, Any]:
    """The ends for each entry of `fit.values`."""
    with fit.precision(), np.errstate(invalid="ignore"):
        values, errors = fit.values, fit.errors
        xp = namespace(errors)
        critical = xp.asarray(critical_value(level, fit.error_dof), errors.dtype)
        reach = xp.where(errors == 0, 0, critical[..., None] * errors)
        return values - reach, values + reach


def _is_quadratic(fit: "Fit") -> bool:
    """Whether the cost is a paraboloid, whose profile gives Wald's interval exactly."""
    problem = fit.problem
    ordinary = problem.form.loss is SQUARED and fit.description.sandwich is None
    return ordinary and problem.is_linear and problem.bounds is None


def _by_refitting(fit: "Fit", level: float, method: str, *resampling: Any) -> tuple[Any, Any]:
    # Imported here, because refitting builds on `Fit`.
    from jaxlsq.api.results.bootstrap import bootstrap_ends
    from jaxlsq.api.results.profile import profile_ends

    job = with_data(fit, f"{method.capitalize()} intervals")
    if not fit.converged:
        raise InputError(f"A {method} interval needs a fit that converged. {fit.message}")
    if fit.dof <= 0 and (method == "bootstrap" or fit.error_dof is not None):
        raise InputError(f"A {method} interval needs more rows than parameters.")
    if method == "profile" and (
        isinstance(fit.problem.form.loss, Robust | Custom) or fit.description.sandwich
    ):
        raise InputError(
            "A profile needs a likelihood, which a robust loss, a loss function and sandwich "
            'errors do without. Use method="bootstrap".'
        )
    with fit.precision():
        if method == "bootstrap":
            ends = bootstrap_ends(fit, job, level, *resampling)
        elif fit.error_dof is not None and fit.rss**0.5 <= 100 * fit.estimate.floor:
            return wald(fit, level)  # the rise in an exact fit's cost would be lost in rounding
        else:
            ends = profile_ends(fit, job, critical_value(level, fit.error_dof))
    low, high = fit.with_fixed(ends, fit.problem.fixed)
    return low, high

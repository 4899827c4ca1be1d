"""Confidence intervals for the parameters."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.values import choices
from jaxlsq.errors import InputError
from jaxlsq.inference.distributions import critical_value
from jaxlsq.problem.block import namespace

if TYPE_CHECKING:
    from jaxlsq.api.result import Fit

_METHODS = ("wald",)


def confint(fit: "Fit", level: float, method: str) -> Any:
    if method not in _METHODS:
        raise InputError(f"Unknown method {method!r}. {choices(method, _METHODS)}")
    low, high = map(fit.by_name, wald(fit, level))
    return (low, high) if fit.description.bare else {name: (low[name], high[name]) for name in low}


def wald(fit: "Fit", level: float) -> tuple[Any, Any]:
    """The ends for each entry of `fit.values`."""
    values, errors = fit.values, fit.errors
    xp = namespace(errors)
    with np.errstate(invalid="ignore"):
        critical = xp.asarray(critical_value(level, fit.error_dof), errors.dtype)
        reach = xp.where(errors == 0, 0, critical[..., None] * errors)
    return values - reach, values + reach

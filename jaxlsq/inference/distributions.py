"""Quantiles and tail probabilities. scipy is imported on first use, because it loads slowly."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.errors import InputError


def checked_level(level: Any) -> float:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise InputError(
            f"level must be a probability strictly between 0 and 1, such as 0.95, not {level!r}."
        )
    return float(level)


def critical_value(level: Any, dof: Any) -> Any:
    """The half-width, in standard errors, that holds `level`. No `dof` means a known scale."""
    from scipy import special

    tail = (1 - checked_level(level)) / 2
    if dof is None:
        return -float(special.ndtri(tail))
    return _on_host(lambda dof: -special.stdtrit(dof, tail), dof)


def two_sided(t: Any, dof: Any) -> Any:
    """The chance of a t (or, with no `dof`, a normal deviate) as far from zero as this."""
    from scipy import special

    if dof is None:
        return _on_host(lambda t: 2 * special.ndtr(-abs(t)), t)
    return _on_host(lambda t, dof: 2 * special.stdtr(dof, -abs(t)), t, dof)


def f_tail(f: Any, between: Any, within: Any) -> Any:
    from scipy import special

    return _on_host(special.fdtrc, between, within, f)


def chi_square_tail(chi_square: Any, dof: Any) -> Any:
    from scipy import special

    return _on_host(special.chdtrc, dof, chi_square)


def _on_host(function: Callable[..., Any], *args: Any) -> Any:
    if not any(isinstance(arg, jax.core.Tracer) for arg in args):
        return function(*map(np.asarray, args))
    arrays = jax.lax.stop_gradient(jnp.broadcast_arrays(*args))
    result = jax.ShapeDtypeStruct(arrays[0].shape, jnp.result_type(float, *arrays))
    return jax.pure_callback(
        lambda *values: np.asarray(function(*map(np.asarray, values)), result.dtype),
        result,
        *arrays,
        vmap_method="broadcast_all",
    )

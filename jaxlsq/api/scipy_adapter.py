"""`curve_fit`, with the signature, results and meaning of `scipy.optimize.curve_fit`."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlsq.api.fitting import fit_with
from jaxlsq.api.inputs.arrays import as_array
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.results.result import Fit
from jaxlsq.errors import FitError, InputError
from jaxlsq.execution.run import run
from jaxlsq.linalg.triangle import Route
from jaxlsq.models.base import Binding, Context, Model
from jaxlsq.problem.losses import LOSSES, Sandwiched
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import Rows, block_tally

_OPEN = (-np.inf, np.inf)
# These steer SciPy's own algorithms and its finite differences, and do not change the answer.
_UNNEEDED = {
    *("ftol", "xtol", "gtol", "epsfcn", "factor", "diag", "col_deriv", "x_scale", "diff_step"),
    *("tr_solver", "tr_options", "jac_sparsity", "verbose", "workers"),
}


@dataclasses.dataclass(frozen=True)
class _SciPyModel(Model):
    function: Callable[..., Any]
    names: tuple[str, ...]
    xdata: Any  # what the function is given when x cannot be cut into rows; otherwise None

    def bind(self, context: Context) -> Binding:
        def function(x: Any, params: dict[str, Any], domain: Any) -> Any:
            data = self.xdata if x is None else jnp.moveaxis(x, 0, -1)
            data = jnp.asarray(data) if isinstance(data, np.ndarray) else data
            return self.function(data, *[params[name] for name in self.names])

        return Binding(dict.fromkeys(self.names, ()), function)

    def __str__(self) -> str:
        return getattr(self.function, "__name__", "f")


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _OPEN,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Returns `(popt, pcov)`. Write `f` with `jax.numpy`.

    Without `p0` a start is searched for. `method`, `jac` and SciPy's tolerances are accepted and
    not needed: one trust region with exact derivatives runs to full precision.
    """
    if method not in (None, "lm", "trf", "dogbox"):
        raise InputError(f'method must be "lm", "trf" or "dogbox", not {method!r}.')
    if nan_policy not in (None, "raise", "omit"):
        raise InputError(f'nan_policy must be None, "raise" or "omit", not {nan_policy!r}.')
    y, start = as_array(ydata, "ydata"), None if p0 is None else np.atleast_1d(p0).tolist()
    is_array = isinstance(xdata, list | tuple) or hasattr(xdata, "__array__")
    data = as_array(xdata, "xdata").astype(float, copy=False) if is_array else xdata
    has_rows = is_array and data.shape[-1:] == y.shape
    omits = nan_policy == "omit" and not check_finite
    if not omits and (np.isnan(y).any() or (is_array and np.isnan(data).any())):
        raise InputError(
            'xdata or ydata holds NaN. Pass nan_policy="omit" to leave those rows out.'
        )
    sigma = None if sigma is None else as_array(sigma, "sigma")
    if omits and has_rows:
        kept = ~(np.isnan(y) | np.isnan(data).reshape(-1, len(y)).any(axis=0))
        data, y = data[..., kept], y[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[np.ix_(*[kept] * sigma.ndim)]

    y_covariance = None
    if sigma is not None and sigma.shape == (y.size, y.size) and y.size > 1:
        y_covariance, sigma = sigma, None
    names = _names(f, start)
    options = Options(
        sigma=sigma.reshape(()) if sigma is not None and sigma.size == 1 else sigma,
        y_covariance=y_covariance,
        noise_scale="known" if absolute_sigma else "estimated",
        bounds=_bounds(bounds, names),
        check=False,
        **_solver_settings(kwargs),
    )
    model = _SciPyModel(f, names, None if has_rows else data)
    x = data.transpose(-1, *range(data.ndim - 1)) if has_rows else None
    result = fit_with(model, x, y, start, options.checked())
    if not result.converged:
        raise FitError(f"Optimal parameters not found: {result.message}", result)
    covariance = result.covariance
    if result.at_bounds or options.loss != "squared":
        covariance = _unconstrained_covariance(result, absolute_sigma)
    if not np.isfinite(covariance).all():
        from scipy.optimize import OptimizeWarning

        covariance = np.where(np.isnan(covariance), np.inf, covariance)
        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, 2)
    if not full_output:
        return result.values, covariance
    misfit = -result.residuals / (1 if options.sigma is None else options.sigma)
    if y_covariance is not None:
        misfit = np.linalg.solve(np.linalg.cholesky(y_covariance), misfit)
    details = {"nfev": int(result.steps) + 1, "fvec": misfit}
    return result.values, covariance, details, result.message, 1


def _names(function: Callable[..., Any], start: list[float] | None) -> tuple[str, ...]:
    if start is not None and not hasattr(function, "__code__"):
        return tuple(f"p{at}" for at in range(len(start)))
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    else:
        arguments = inspect.signature(function).parameters.values()
        names = tuple(a.name for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD)[1:]
    if start is None and not names:
        raise InputError("The number of parameters cannot be read from f. Pass p0.")
    count = len(names if start is None else start)
    return (*names[:count], *(f"p[{at}]" for at in range(len(names), count)))


def _bounds(bounds: Any, names: tuple[str, ...]) -> dict[str, Any] | None:
    if bounds is _OPEN:
        return None
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if len(sides) != 2 or any(np.size(side) not in (1, len(names)) for side in sides):
        raise InputError(f"bounds must be (lower, upper), each with 1 or {len(names)} values.")
    lower, upper = (np.full(len(names), side, float).tolist() for side in sides)
    pairs = zip(names, zip(lower, upper, strict=True), strict=True)
    return {name: pair for name, pair in pairs if pair != (-np.inf, np.inf)} or None


def _solver_settings(kwargs: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(set(kwargs) - _UNNEEDED - {"maxfev", "max_nfev", "loss", "f_scale"}):
        raise InputError(f"curve_fit has no option {unknown[0]!r}.")
    limit = kwargs.get("maxfev") or kwargs.get("max_nfev")
    # A large limit means "do not give up", which the default already honours, with its rescues.
    settings: dict[str, Any] = {"max_steps": int(limit) if limit and limit < 2000 else None}
    loss = kwargs.get("loss", "linear")
    if loss not in ("linear", "huber", "soft_l1", "cauchy", "arctan"):
        raise InputError('loss must be "linear", "huber", "soft_l1", "cauchy" or "arctan".')
    if loss != "linear":
        settings |= {"loss": loss, "loss_scale": kwargs.get("f_scale", 1.0) / LOSSES[loss].tuning}  # type: ignore[attr-defined]
    return settings


def _unconstrained_covariance(result: Fit, absolute_sigma: bool) -> np.ndarray:
    """SciPy's: it ignores bounds, and uses the Hessian of a robust loss as it stands."""
    problem, size = result.problem, len(result.values)
    if problem.form.loss.name != "squared":
        problem = problem.with_loss(Sandwiched(problem.form.loss, filling=False), problem.setting)
    with result.precision():
        tally = run(_tally, result.job().rows, problem, result.estimate.theta)
    factor = tally.reduced.matrix[:size, :size]
    norms = np.linalg.norm(factor, axis=0)
    norms[norms == 0] = 1
    root = np.linalg.pinv(factor / norms) / norms[:, None]
    dof = result.n_rows - size
    return root @ root.T * (1 if absolute_sigma else result.cost / dof if dof > 0 else np.inf)


def _tally(rows: Rows, problem: Problem, theta: Any) -> Any:
    return rows.reduce(block_tally, problem, theta, Route.QR)

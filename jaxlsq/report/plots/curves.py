"""The data and the fitted curve, above the residuals; and the terms of a sum."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.models.base import Combined, Model
from jaxlsq.report.plots.data import Drawn, as_columns
from jaxlsq.report.plots.drawing import (
    DATA,
    GUIDE,
    MODEL,
    label,
    legend,
    level_line,
    new_axes,
    points,
)

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_GRID = 512
_MOST_OUTPUTS = 10


def plot_fit(fit: "Fit", ax: Any = None, *, level: float | None = 0.95) -> Any:
    """Returns the upper axes. `ax` is a pair, or one that gives up a strip to the residuals.

    Without one numeric predictor, y is drawn against the prediction. `level=None` omits the band.
    """
    data = Drawn.of(fit)
    top, bottom = _panels(ax)
    is_curve = len(data.predictors) == 1
    banded = is_curve and level is not None and fit.estimate.root is not None
    if is_curve:
        x, along, order = _grid(fit, data)
        curve = as_columns(fit.predict_encoded(x))[order]
        if banded:
            low, high = (as_columns(end)[order] for end in fit.band_encoded(x, level))
    entries, single = [], len(data.outputs) == 1
    for at, name in enumerate(data.outputs[:_MOST_OUTPUTS]):
        dots, line = (DATA, MODEL) if single else (f"C{at}", f"C{at}")
        y, residuals = data.y[:, at], data.residuals[:, at]
        across = data.predictors[0] if is_curve else y - residuals
        sigma = None if data.sigma is None else data.sigma[:, at]
        entries.append(
            (points(top, across, y, dots, sigma, data.x_sigma), "data" if single else name)
        )
        points(bottom, across, residuals, dots, sigma)
        if not is_curve:
            top.plot(*[[np.nanmin(across), np.nanmax(across)]] * 2, color=GUIDE, linewidth=1)
            continue
        entries += [(top.plot(along, curve[:, at], color=line, zorder=3)[0], "fit")][:single]
        if banded and level and np.isfinite(low[:, at]).any():
            band = top.fill_between(along, low[:, at], high[:, at], color=line, alpha=0.2, lw=0)
            entries += [(band, f"{100 * level:g}% confidence")][:single]
    level_line(bottom)
    failed = "" if fit.converged else "Not converged: "
    label(top, y=data.response, title=f"{failed}{fit.description.model}")
    label(bottom, data.names[0] if is_curve else "prediction", "residual")
    if len(entries) > 1:
        legend(top, entries)
    return top


def plot_components(fit: "Fit", ax: Any = None) -> Any:
    """Each term of a sum of stock models, with their total and the data."""
    terms = _terms(fit.description.model)
    if len(terms) < 2:
        raise InputError(
            f"{fit.description.model} is not a sum of stock models, such as "
            'gaussian(prefix="p1_") + constant(), so it has no components to draw.'
        )
    data = Drawn.of(fit)
    if len(data.predictors) != 1 or len(data.outputs) != 1:
        raise InputError("Components are drawn only for one predictor and one output.")
    ax = new_axes() if ax is None else ax
    x, along, order = _grid(fit, data)
    sigma = None if data.sigma is None else data.sigma[:, 0]
    entries = [(points(ax, data.predictors[0], data.y[:, 0], DATA, sigma), "data")]
    total = as_columns(fit.predict_encoded(x))[order]
    entries.append((ax.plot(along, total, color=MODEL, zorder=3)[0], "fit"))
    for at, term in enumerate(terms):
        with fit.precision():
            values = np.broadcast_to(np.ravel(term(x, **fit.params)), along.shape)[order]
        color = f"C{(0, 2, 4, 9, 8, 5, 6, 7)[at % 8]}"
        entries.append((ax.plot(along, values, "--", color=color, linewidth=1.2)[0], str(term)))
    label(ax, data.names[0], data.response)
    legend(ax, entries)
    return ax


def _terms(model: Model) -> list[Model]:
    if isinstance(model, Combined) and model.symbol == "+":
        return _terms(model.left) + _terms(model.right)
    return [model]


def _grid(fit: "Fit", data: Drawn) -> tuple[Any, np.ndarray, Any]:
    """The x to evaluate at, the positions to draw at, and the order that takes one to the other."""
    if not fit.problem.form.rowwise:  # coupled rows mean something only at the x that was fitted
        order = np.argsort(data.predictors[0])
        return data.x, data.predictors[0][order], order
    along = data.span(0, _GRID)
    if len(data.y) <= _GRID:  # x may span decades, where even steps would cut corners
        own = data.predictors[0]
        along = np.union1d(along[::2], own[(along[0] <= own) & (own <= along[-1])])
    return data.x_at(along), along, slice(None)


def _panels(ax: Any) -> tuple[Any, Any]:
    if ax is None:
        return tuple(new_axes(2, sharex=True, height_ratios=(3, 1)))
    if np.ndim(ax):
        if np.size(ax) != 2:
            raise InputError("ax must be one Axes, or two: for the fit and for the residuals.")
        return tuple(np.ravel(ax))
    if ax.get_subplotspec() is None:
        bottom = ax.inset_axes((0, -0.36, 1, 0.3), sharex=ax)
    else:
        upper, lower = ax.get_subplotspec().subgridspec(2, 1, height_ratios=(3, 1), hspace=0.06)
        ax.set_subplotspec(upper)
        bottom = ax.figure.add_subplot(lower, sharex=ax)
    ax.tick_params(labelbottom=False)
    return ax, bottom

"""Four views of the residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.report.plots.data import Drawn
from jaxlsq.report.plots.drawing import FLAGGED, GUIDE, label, level_line, new_axes, points

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_MOST_MARKED = 5


def plot_diagnostics(fit: "Fit", ax: Any = None) -> Any:
    """Residuals against the prediction, the row, normal quantiles and leverage. `ax` is 2 x 2."""
    from scipy.special import ndtri

    if ax is not None and np.size(ax) != 4:
        raise InputError("The diagnostics need four axes, such as those of plt.subplots(2, 2).")
    data, influence = Drawn.of(fit), fit.influence
    ax = new_axes(2, 2, size=(8.5, 6.5)) if ax is None else ax
    leverage = influence.leverage.ravel()
    residuals = np.where(influence.pinned, 0, influence.standardized).ravel()
    rows = np.arange(len(residuals)) // len(data.outputs)
    count = np.isfinite(residuals).sum()
    quantiles = np.full(len(residuals), np.nan)
    quantiles[np.argsort(residuals)[:count]] = ndtri((np.arange(count) + 0.5) / count)
    flagged = np.isin(rows, np.union1d(influence.outliers, influence.influential))
    sizes = np.where(influence.pinned.ravel(), np.inf, np.abs(residuals))
    marked = np.flatnonzero(flagged)[np.argsort(-sizes[flagged])[:_MOST_MARKED]]
    views = {
        "prediction": (data.y - data.residuals).ravel(),
        "row": rows,
        "normal quantile": quantiles,
        "leverage": leverage,
    }
    for panel, (name, across) in zip(np.ravel(ax), views.items(), strict=True):
        points(panel, across, residuals)
        label(panel, name, "standardised residual")
        panel.plot(across[marked], residuals[marked], "o", color=FLAGGED, markersize=5)
        panel.locator_params(axis="x", nbins=5)
        for at in marked:
            _number(panel, rows[at], across[at], residuals[at])
        if across is quantiles:
            panel.axline((0, 0), slope=1, color=GUIDE, linewidth=0.8, zorder=0)
        else:
            level_line(panel)
    _cooks_contour(np.ravel(ax)[3], influence.rank)
    return ax


def _number(ax: Any, row: int, x: float, y: float) -> None:
    """On the side towards the middle, so that it stays within the axes."""
    shift, align = (-5, "right") if x > np.mean(ax.get_xlim()) else (5, "left")
    place = {"xytext": (shift, 0), "textcoords": "offset points", "ha": align, "va": "center"}
    ax.annotate(str(row), (x, y), fontsize="small", **place)


def _cooks_contour(ax: Any, rank: int) -> None:
    label(ax, "leverage (dashed: Cook's distance 1)")
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    leverage = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    for sign in (-1, 1):
        limit = sign * np.sqrt(rank * (1 - leverage) / leverage)
        ax.plot(leverage, limit, "--", color=GUIDE, linewidth=0.8)

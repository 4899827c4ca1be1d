"""A fit to two predictors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.report.plots.data import Drawn
from jaxlsq.report.plots.drawing import DATA, label, new_axes, thinned

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_GRID = 80


def plot_surface(fit: "Fit", ax: Any = None) -> Any:
    """Filled contours under the data, in the same colours; on 3-D axes, the surface itself."""
    data = Drawn.of(fit)
    if len(data.predictors) != 2 or len(data.outputs) != 1 or not fit.problem.form.rowwise:
        raise InputError(
            "A surface needs two predictors that are plain numbers, one output, and rows that do "
            "not depend on each other. plot() draws any fit against its prediction."
        )
    ax = new_axes() if ax is None else ax
    grid = np.meshgrid(data.span(0, _GRID), data.span(1, _GRID))
    heights = fit.predict_encoded(data.x_at(*map(np.ravel, grid))).reshape(_GRID, _GRID)
    heights, y = np.ma.masked_invalid(heights), data.y[:, 0]
    rows = thinned(np.where(np.isnan(y), np.nan, data.predictors[0]), data.predictors[1])
    places, size = [vector[rows] for vector in data.predictors], 24 if len(rows) < 300 else 4
    label(ax, data.names[0], data.names[1], str(fit.description.model))
    if ax.name == "3d":
        ax.plot_surface(*grid, heights, cmap="viridis", alpha=0.7, linewidth=0)
        ax.scatter(*places, y[rows], color=DATA, s=size / 2)
        ax.set_zlabel(data.response, parse_math=False)
        return ax
    filled = ax.contourf(*grid, heights, levels=24)
    edge = {"edgecolors": "white", "linewidths": 0.6 * (len(rows) < 300)}
    ax.scatter(*places, c=y[rows], s=size, norm=filled.norm, cmap=filled.cmap, **edge)
    label(ax.figure.colorbar(filled, ax=ax).ax, y=data.response)
    return ax

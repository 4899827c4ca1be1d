"""Each parameter of many fits, over their leading axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.report.plots.drawing import label, new_axes, points

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_MOST_PANELS = 16
_MOST_TICKS = 30


def plot_maps(fit: "Fit", ax: Any = None, *, names: Sequence[str] | None = None) -> Any:
    """A panel for each of `names`: an image over two axes, or points with error bars along one.

    Fits that did not converge are left blank.
    """
    if len(fit.shape) not in (1, 2):
        raise InputError(f"Maps need fits along one or two leading axes, not shape {fit.shape}.")
    free = [fit.labels[entry] for entry in fit.layout.free]
    names = free[:_MOST_PANELS] if names is None else [names] if isinstance(names, str) else names
    if not names or not set(names) <= set(fit.labels):
        raise InputError(f"names must be among {', '.join(fit.labels)}, not {list(names)}.")
    if ax is None:
        across = min(len(names), 3 if len(names) in (3, 5, 6, 9) else 2 + 2 * (len(names) > 4))
        down = math.ceil(len(names) / across)
        grid = new_axes(down, across, size=(3.8 * across, 3.1 * down), squeeze=False).ravel()
        for spare in grid[len(names) :]:
            spare.remove()
        ax = grid[: len(names)]
    if np.size(ax) != len(names):
        raise InputError(f"There are {len(names)} parameters to draw, so ax must hold that many.")
    values = np.where(np.asarray(fit.converged)[..., None], fit.values, np.nan)
    errors = np.where(np.isfinite(fit.errors), fit.errors, np.nan)
    for panel, name in zip(np.ravel(ax), names, strict=True):
        entry = fit.labels.index(name)
        if len(fit.shape) == 2:
            _image(panel, values[..., entry])
        else:
            _series(panel, values[:, entry], errors[:, entry], fit.groups)
        label(panel, title=name)
    return ax


def _image(ax: Any, values: np.ndarray) -> None:
    # A few wild fits must not take the whole colour scale.
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, (1, 99), method="nearest") if known.size else (0, 1)
    image = ax.imshow(values, vmin=low, vmax=high, aspect="auto", interpolation="nearest")
    ax.locator_params(integer=True, nbins=6)
    ax.figure.colorbar(image, ax=ax)


def _series(ax: Any, values: np.ndarray, errors: np.ndarray, groups: Any) -> None:
    places = np.arange(len(values))
    points(ax, places, values, yerr=errors)
    if groups is not None and len(groups) <= _MOST_TICKS:
        ax.set_xticks(places, map(str, groups), rotation=45, ha="right", parse_math=False)
    else:
        ax.xaxis.get_major_locator().set_params(integer=True)
    label(ax, "fit" if groups is None else "group")

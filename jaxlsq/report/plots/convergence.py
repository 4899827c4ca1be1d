"""How each descent of a comparison approaches the reference."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.report.plots.drawing import label, legend, new_axes

if TYPE_CHECKING:
    from jaxlsq.api.comparison import Comparison

_MOST_STEPS = 4000


def plot_convergence(comparison: "Comparison", ax: Any = None) -> Any:
    """Each descent's distance from the reference optimum, step by step."""
    if not comparison.distances:
        raise InputError('There is no descent to plot. Include "gradient" in methods.')
    ax = new_axes() if ax is None else ax
    floor = np.finfo(comparison.fits[comparison.reference].values.dtype).eps / 2
    entries = []
    for name, distances in comparison.distances.items():
        count = len(distances)
        steps = np.linspace(0, count - 1, min(count, _MOST_STEPS)).round().astype(int)
        # A diverging descent would overflow the axis's own arithmetic.
        shown = np.clip(distances[steps], floor, 1e30)
        entries.append((ax.semilogy(steps, shown, marker="." if count < 60 else "")[0], str(name)))
    ax.xaxis.get_major_locator().set_params(integer=True)
    label(ax, "step", f"relative distance from the answer of {comparison.reference}")
    legend(ax, entries)
    return ax

"""Pictures of fits. Each takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Callable
from typing import Any

from jaxlsq.report.plots.convergence import plot_convergence
from jaxlsq.report.plots.curves import plot_components, plot_fit
from jaxlsq.report.plots.diagnostics import plot_diagnostics
from jaxlsq.report.plots.maps import plot_maps
from jaxlsq.report.plots.surface import plot_surface

KINDS: dict[str, Callable[..., Any]] = {
    "fit": plot_fit,
    "components": plot_components,
    "diagnostics": plot_diagnostics,
    "surface": plot_surface,
    "maps": plot_maps,
}

__all__ = [
    "KINDS",
    "plot_components",
    "plot_convergence",
    "plot_diagnostics",
    "plot_fit",
    "plot_maps",
    "plot_surface",
]

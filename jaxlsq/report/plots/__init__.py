"""Pictures of fits. Each takes matplotlib axes, or makes them, and returns them."""

from jaxlsq.report.plots.convergence import plot_convergence
from jaxlsq.report.plots.curves import plot_components, plot_fit

__all__ = ["plot_components", "plot_convergence", "plot_fit"]

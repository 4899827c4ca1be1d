"""Least-squares fitting of pure JAX models: in closed form, by descent and by trust region."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxlsq.errors import FitError, FitWarning, InputError

if TYPE_CHECKING:
    from jaxlsq import models
    from jaxlsq.api.comparison import Comparison, compare
    from jaxlsq.api.fitting import fit
    from jaxlsq.api.many.batches import fit_many
    from jaxlsq.api.matrices import lstsq
    from jaxlsq.api.recursive import Recursive
    from jaxlsq.api.residual_functions import least_squares
    from jaxlsq.api.results.result import Fit
    from jaxlsq.api.scipy_adapter import curve_fit
    from jaxlsq.api.selecting.selection import Selection, select
    from jaxlsq.api.storage.saving import load
    from jaxlsq.api.streams import fit_stream
    from jaxlsq.api.summary_line import line_from_statistics
    from jaxlsq.experiments.tables import read_table
    from jaxlsq.solvers.solution import Status

__version__ = "0.1.0"

# Imported on first use, so that the command line can answer --help without loading JAX.
_HOMES = {
    "Comparison": "api.comparison",
    "Fit": "api.results.result",
    "Recursive": "api.recursive",
    "Selection": "api.selecting.selection",
    "select": "api.selecting.selection",
    "Status": "solvers.solution",
    "compare": "api.comparison",
    "curve_fit": "api.scipy_adapter",
    "fit": "api.fitting",
    "fit_many": "api.many.batches",
    "fit_stream": "api.streams",
    "least_squares": "api.residual_functions",
    "line_from_statistics": "api.summary_line",
    "load": "api.storage.saving",
    "lstsq": "api.matrices",
    "read_table": "experiments.tables",
}
_SUBMODULES = ("models", "sklearn")

__all__ = [
    "Comparison",
    "Fit",
    "FitError",
    "FitWarning",
    "InputError",
    "Recursive",
    "Selection",
    "Status",
    "compare",
    "curve_fit",
    "fit",
    "fit_many",
    "fit_stream",
    "least_squares",
    "line_from_statistics",
    "load",
    "lstsq",
    "models",
    "read_table",
    "select",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"jaxlsq.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlsq' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"jaxlsq.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

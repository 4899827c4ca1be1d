"""Fits as plain data, and that data as JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlsq.api.comparison import Comparison
from jaxlsq.api.results.result import Fit

# Each metric's heading in a table, and its label on an axis.
METRICS = {
    "correct_digits": ("correct digits", "correct digits in the worst parameter"),
    "parameter_error": ("parameter error", "largest relative error in a parameter"),
    "digits": ("digits shared", "digits shared with the reference method"),
    "rmse": ("RMSE", "RMSE on the fitted rows"),
    "test_rmse": ("held-out RMSE", "RMSE on the held-out rows"),
    "r_squared": ("R-squared", "R²"),
    "cost": ("cost", "cost"),
    "steps": ("steps", "steps"),
}
_MEASURES = ("n_rows", "n_dropped", "dof", "rank", "rss", "rmse", "r_squared", "cost", "steps")


def fit_record(fit: Fit) -> dict[str, Any]:
    return {
        "model": str(fit.description.model),
        "method": fit.method,
        "converged": fit.converged,
        "message": fit.message,
        "params": fit.params,
        "stderr": fit.stderr,
        "undetermined": fit.undetermined,
        **{name: getattr(fit, name) for name in _MEASURES},
        **{
            name: value
            for name in ("rho", "loss_scale")
            if (value := getattr(fit, name)) is not None
        },
    }


def method_records(comparison: Comparison) -> dict[str, dict[str, Any]]:
    return {
        name: fit_record(comparison.fits[name])
        | {
            "method": name,
            "digits": None if name == comparison.reference else check.digits,
            "gradient_norm": check.gradient_norm,
            "fault": check.fault,
        }
        for name, check in comparison.checks.items()
    }


def plain(value: Any) -> Any:
    """Only JSON's own types, in which a number that is not finite is null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, default=str) + "\n"


def as_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return plain(value)
    # A spreadsheet would run this as a formula, and would take a bare return for a new row.
    value = value.replace("\r", " ")
    return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value

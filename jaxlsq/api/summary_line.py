"""The least-squares line of data that is known only by its summary statistics."""

import dataclasses
import math
import numbers

import numpy as np

from jaxlsq.api.fitting import fit
from jaxlsq.api.results.result import Fit
from jaxlsq.api.results.sandwich import with_root
from jaxlsq.errors import InputError
from jaxlsq.models import polynomial


def line_from_statistics(
    *, mean_x: float, mean_y: float, std_x: float, std_y: float, r: float, n: int | None = None
) -> Fit:
    """The line `c0 + c1*x`, as `fit` would give it for the data themselves.

    The standard deviations are those of a sample (divided by n - 1), and `r` is Pearson's.
    Standard errors and bands need `n`, the number of rows; without it they are NaN.
    """
    given = {"mean_x": mean_x, "mean_y": mean_y, "std_x": std_x, "std_y": std_y, "r": r}
    for name, value in given.items():
        if not (isinstance(value, numbers.Real) and math.isfinite(value)):
            raise InputError(f"{name} must be a finite number, not {value!r}.")
    if std_x <= 0 or std_y < 0:
        raise InputError("std_x must be positive, and std_y must not be negative.")
    if abs(r) > 1:
        raise InputError(f"r must be between -1 and 1, not {r!r}.")
    if n is not None and not (isinstance(n, numbers.Integral) and n >= 2):
        raise InputError(f"n must be a whole number from 2 up, not {n!r}.")
    count = np.int64(n or 2)
    # Four weighted points have the same sums as the data, and so the same triangle.
    along, across = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]]) * math.sqrt(1 - 1 / count)
    x, y = mean_x + std_x * along, mean_y + std_y * (r * along + math.sqrt(1 - r**2) * across)
    line = fit(polynomial(1), x, y, weights=count / 4)
    variance = line.rss / (count - 2 or np.nan)
    estimate = with_root(line, np.asarray(line.estimate.unit_root) * variance**0.5)
    changes = {"variance": variance, "count": count, "n_rows": count, "dof": count - 2}
    if n is None:
        changes |= dict.fromkeys(("rss", "rmse", "cost"), np.float64("nan"))
        changes["n_rows"] = np.int64(0)
    description = dataclasses.replace(
        line.description,
        conventions=dataclasses.replace(line.description.conventions, weighted=False),
        notes=("Pass n, the number of rows, for standard errors.",) * (n is None),
    )
    return Fit(description, estimate._replace(**changes), line.problem, 0)

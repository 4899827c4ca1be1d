"""What a summary warns of: missing standard errors, outliers and influential rows."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxlsq.report.messages import undetermined_note

if TYPE_CHECKING:
    from jaxlsq.api.results.influence import Influence
    from jaxlsq.api.results.result import Fit

_MOST_ROWS = 5


def notes(fit: "Fit") -> list[str]:
    """Why any standard error is not an ordinary number, and other cautions."""
    found = list(fit.description.notes)
    if fit.undetermined:
        found.append(undetermined_note(fit))
    if fit.at_bounds:
        found.append(
            f"Held at a bound, with no standard error: {', '.join(fit.at_bounds)}. The other "
            "errors treat that as fixed."
        )
    if fit.n_rows and np.any(np.isnan(fit.estimate.stderr) & ~np.asarray(fit.estimate.held)):
        if fit.estimate.root is None:
            reason = "there are too many parameters to form their covariance"
        elif fit.dof <= 0:
            reason = "no degrees of freedom are left to estimate the noise; pass sigma"
        elif not fit.converged:
            reason = "the fit failed"
        else:
            reason = "the loss has no curvature at this point"
        found.append(f"There are no standard errors because {reason}.")
    if fit.description.sandwich is not None:
        found.append(f"The standard errors are sandwich errors ({fit.description.sandwich}).")
    return found


def flagged_rows(influence: "Influence") -> list[str]:
    found = []
    if len(rows := influence.outliers):
        sizes = largest(influence.studentized_at(rows))
        listed = _listed(rows, sizes, lambda size: f"studentised residual {size:.3g}")
        found.append(f"Outlier{'s' * (len(rows) > 1)}: {listed}")
    if len(rows := influence.influential):
        sizes = np.nan_to_num(largest(influence.cooks_distance[rows]), nan=np.inf, posinf=np.inf)
        listed = _listed(
            rows,
            sizes,
            lambda size: "leverage 1" if size == np.inf else f"Cook's distance {size:.3g}",
        )
        found.append(f"Influential: {listed}")
    return [*found, "Rows count from 0."] if found else []


def largest(values: np.ndarray) -> np.ndarray:
    """Of each row's outputs, the one farthest from zero."""
    values = values.reshape(len(values), -1)
    return values[np.arange(len(values)), np.nan_to_num(np.abs(values), nan=-1).argmax(axis=1)]


def _listed(rows: np.ndarray, sizes: np.ndarray, describe: Callable[[float], str]) -> str:
    worst = np.argsort(-np.abs(sizes), kind="stable")[:_MOST_ROWS]
    more = f" and {len(rows) - _MOST_ROWS} more" * (len(rows) > _MOST_ROWS)
    return ", ".join(f"row {rows[at]} ({describe(sizes[at])})" for at in worst) + f"{more}."

"""A fit as text."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlsq.report.messages import undetermined_note

if TYPE_CHECKING:
    from jaxlsq.api.result import Fit

_MOST_PARAMETERS = 60


def fit_summary(fit: "Fit") -> str:
    title = f"{fit.description.model}, fitted by {fit.method}. {fit.message}"
    if np.ndim(fit.status):
        return title
    values, errors = np.asarray(fit.values), np.asarray(fit.errors)
    held = dict(zip(fit.layout.free.tolist(), np.asarray(fit.estimate.held), strict=True))
    rows = [("parameter", "estimate", "std. error", "")]
    for entry, label in enumerate(fit.labels[:_MOST_PARAMETERS]):
        remark = "fixed" if entry not in held else "at a bound" if held[entry] else ""
        remark = "undetermined" if np.isinf(errors[entry]) else remark
        error = "" if remark else f"{errors[entry]:.4g}"
        rows.append((label, format_estimate(values[entry], errors[entry]), error, remark))
    lines = [title, "", table(rows)]
    if len(values) > _MOST_PARAMETERS:
        lines.append(f"... and {len(values) - _MOST_PARAMETERS} more")
    dropped = f" ({fit.n_dropped} dropped as missing)" if fit.n_dropped else ""
    lines += ["", f"rows {fit.n_rows}{dropped}, degrees of freedom {fit.dof}"]
    lines.append(f"RSS {fit.rss:.6g}, RMSE {fit.rmse:.6g}, R-squared {fit.r_squared:.6g}")
    if (loss := fit.problem.form.loss.name) != "squared":
        scale = "" if fit.loss_scale is None else f", scale {fit.loss_scale:.6g}"
        lines.append(f"{loss} loss {fit.cost:.6g}{scale}")
    return "\n".join(lines + notes(fit))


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
    if np.any(np.isnan(fit.estimate.stderr) & ~np.asarray(fit.estimate.held)):
        if fit.estimate.root is None:
            reason = "there are too many parameters to form their covariance"
        elif fit.dof <= 0:
            reason = "no degrees of freedom are left to estimate the noise; pass sigma"
        else:
            reason = "the loss has no curvature at this point"
        found.append(f"There are no standard errors because {reason}.")
    return found


def format_estimate(value: float, error: float) -> str:
    """Seven digits, or as many more as it takes to reach past the error's first few."""
    digits = 7
    if value and math.isfinite(value) and 0 < error < math.inf:
        digits = min(max(digits, math.ceil(math.log10(abs(value)) - math.log10(error)) + 3), 12)
    return f"{value:.{digits}g}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns of text: the first flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )

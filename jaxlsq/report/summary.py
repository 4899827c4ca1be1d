"""A fit as text."""

import contextlib
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.inference.distributions import chi_square_tail
from jaxlsq.problem.losses import SQUARED
from jaxlsq.report.cautions import flagged_rows, notes

if TYPE_CHECKING:
    from jaxlsq.api.results.influence import Influence
    from jaxlsq.api.results.result import Fit

_MOST_PARAMETERS = 60
_MOST_FITS = 20
_MOST_DIAGNOSED = 256  # parameters; the pass over the rows grows with their square
_WIDTH = 100

Row = tuple[str, ...]


class Summary(NamedTuple):
    title: str
    rows: Sequence[Row] = ()  # the first holds the headings
    measures: Sequence[str] = ()
    notes: Sequence[str] = ()


def fit_summary(fit: "Fit") -> str:
    title, rows, measures, cautions = summarized(fit)
    wrapped = [textwrap.fill(note, _WIDTH, subsequent_indent="  ") for note in cautions]
    parts = [title, table(rows) if rows else "", "\n".join(measures), "\n".join(wrapped)]
    return "\n\n".join(filter(None, parts))


def summarized(fit: "Fit") -> Summary:
    status = fit.estimate.status
    if isinstance(status, jax.core.Tracer) or not isinstance(
        status, np.generic | np.ndarray | jax.Array
    ):
        return Summary(f"Fit({fit.description.model}, status={status!r})")
    if isinstance(status, jax.Array):
        fit = jax.tree.map(lambda leaf: np.asarray(leaf)[()], fit)
    title = f"{fit.description.model}, fitted by {fit.method}. {fit.message}"
    if fit.shape:
        return _of_many(fit, title)
    influence, cautions = None, notes(fit)
    if _can_diagnose(fit):
        try:
            influence = fit.influence
            cautions += flagged_rows(influence)
        except InputError as error:
            cautions.append(f"Rows were not checked for outliers. {error}")
    return Summary(title, _parameters(fit), _measures(fit, influence), cautions)


def _can_diagnose(fit: "Fit") -> bool:
    sound = fit.converged and fit.dof > 0 and fit.estimate.root is not None
    has_rows = fit.kept is not None and fit.description.reading.x_specs is not None
    return bool(sound and has_rows and len(fit.estimate.theta) <= _MOST_DIAGNOSED)


def _parameters(fit: "Fit") -> list[Row]:
    held = dict(zip(fit.layout.free.tolist(), np.asarray(fit.estimate.held), strict=True))
    statistic = "z" if fit.error_dof is None else "t"
    rows: list[Row] = [("parameter", "estimate", "std. error", statistic, "p", "")]
    columns = zip(fit.labels[:_MOST_PARAMETERS], fit.values, fit.errors, *fit.tests, strict=False)
    for entry, (label, value, error, t, p) in enumerate(columns):
        remark = "fixed" if entry not in held else "at a bound" if held[entry] else ""
        remark = "undetermined" if np.isinf(error) else remark
        cells = ("" if remark or np.isnan(error) else f"{error:.4g}", "", "")
        if fit.converged and not np.isnan(p):
            cells = (cells[0], f"{t:.4g}", _probability(p))
        rows.append((label, format_estimate(value, error), *cells, remark))
    return rows + _remainder(len(fit.labels) - _MOST_PARAMETERS, rows)


def _measures(fit: "Fit", influence: "Influence | None") -> list[str]:
    loss, conventions = fit.problem.form.loss, fit.description.conventions
    dropped = f" ({fit.n_dropped} dropped as missing)" if fit.n_dropped else ""
    lines = [
        f"rows {fit.n_rows}{dropped}, degrees of freedom {fit.dof}" * bool(fit.n_rows),
        _named({"RSS": fit.rss, "RMSE": fit.rmse, "R-squared": fit.r_squared}),
    ]
    if loss is not SQUARED:
        lines.append(_named({f"{loss.name} loss": fit.cost, "scale": fit.loss_scale}))
    elif conventions.known_noise and fit.dof > 0:
        tail = _probability(chi_square_tail(fit.rss, fit.dof))
        lines.append(f"reduced chi-square {fit.reduced_chi_square:.4g} (p {tail})")
    if fit.is_regression and np.isfinite(fit.f_statistic):
        lines.append(
            f"adjusted R-squared {fit.adjusted_r_squared:.6g}, "
            f"F {fit.f_statistic:.6g} (p {_probability(fit.f_p_value)})"
        )
    with contextlib.suppress(InputError):  # there may be no likelihood, or no data to give it
        criteria = {"log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
        # Models are compared by differences of a few units, however large the values are.
        lines.append(_named(criteria, 10 if abs(fit.bic) >= 1e4 else 6))
    serial = influence.durbin_watson if influence and influence.normal else None
    lines.append(_named({"AR(1) rho": fit.rho, "Durbin-Watson": serial}, 4))
    return list(filter(None, lines))


def _of_many(fit: "Fit", title: str) -> Summary:
    """Each fit, if they are few or have names; otherwise the spread of those that converged."""
    values, errors = (array.reshape(-1, len(fit.labels)) for array in (fit.values, fit.errors))
    converged, cautions = np.ravel(fit.converged), list(fit.description.notes)
    if fit.undetermined:
        cautions.append(f"Undetermined in some fits: {', '.join(fit.undetermined)}.")
    if fit.at_bounds:
        cautions.append(f"Held at a bound in some fits: {', '.join(fit.at_bounds)}.")
    rows: list[Row]
    if len(values) <= _MOST_FITS and len(fit.labels) <= 4:
        keys = fit.groups or [", ".join(map(str, index)) for index in np.ndindex(fit.shape)]
        rows = [("group" if fit.groups else "fit", *fit.labels, "")]
        for key, value, error, sound in zip(keys, values, errors, converged, strict=True):
            cells = [f"{v:.5g} +/- {e:.2g}" for v, e in zip(value, error, strict=True)]
            rows.append((str(key), *cells, "" if sound else "not converged"))
        return Summary(title, rows, notes=cautions)
    if not converged.any():
        return Summary(title, notes=cautions)
    rows = [("parameter", "5%", "median", "95%", "median std. error")]
    for entry, label in enumerate(fit.labels[:_MOST_PARAMETERS]):
        spread, error = (
            np.percentile(values[converged, entry], (5, 50, 95)),
            errors[converged, entry],
        )
        known = error[~np.isnan(error)]
        typical = f"{np.median(known):.4g}" if known.size else ""
        rows.append((label, *(f"{value:.6g}" for value in spread), typical))
    rows += _remainder(len(fit.labels) - _MOST_PARAMETERS, rows)
    return Summary(title, rows, ["Over the fits that converged; to_frame() lists each."], cautions)


def _remainder(count: int, rows: list[Row]) -> list[Row]:
    return [(f"... and {count} more", *[""] * (len(rows[0]) - 1))] * (count > 0)


def _named(numbers: dict[str, float | None], digits: int = 6) -> str:
    shown = {name: v for name, v in numbers.items() if v is not None and not np.isnan(v)}
    return ", ".join(f"{name} {value:.{digits}g}" for name, value in shown.items())


def _probability(p: float) -> str:
    return "<1e-16" if p < 1e-16 else f"{p:.3g}"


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

"""A dataset through the Python interface, for the command line and for configs alike."""

from typing import Any

import numpy as np

import jaxlsq
from jaxlsq.api.comparison import Comparison
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.results.result import Fit
from jaxlsq.errors import InputError
from jaxlsq.experiments.dataset import Dataset
from jaxlsq.experiments.records import fit_record
from jaxlsq.report import summary

_MOST_GROUPS_SHOWN = 200


def fit_dataset(model: Any, data: Dataset, **options: Any) -> Fit:
    """A failure to converge is in the result, not raised."""
    if data.by is not None:
        return jaxlsq.fit_many(model, data.x, data.y, by=data.by, **data.noise, **options)
    return jaxlsq.fit(model, data.x, data.y, check=False, **data.noise, **options)


def compare_dataset(model: Any, data: Dataset, **options: Any) -> Comparison:
    if data.by is not None:
        raise InputError("A fit by group takes one method. Sweep over methods to try several.")
    return jaxlsq.compare(model, data.x, data.y, **data.noise, **options)


def succeeded(fit: Fit, options: dict[str, Any]) -> bool:
    """Using up a budget of steps is what was asked for, as it is in `fit`."""
    budget = Options(**{k: v for k, v in options.items() if k != "start"})
    spent = (fit.status == jaxlsq.Status.OUT_OF_STEPS) & budget.has_budget
    return bool(np.all(fit.converged | spent))


def members(fit: Fit) -> list[tuple[Any, Fit]]:
    """Each group's label and fit; for an ordinary fit, None and itself."""
    if not fit.shape:
        return [(None, fit)]
    return [(label(group), fit[at]) for at, group in enumerate(fit.groups)]


def label(group: Any) -> str:
    return repr(float(group)).removesuffix(".0") if isinstance(group, float) else str(group)


def record(fit: Fit) -> dict[str, Any]:
    """By group, each field is a list in the order of `groups`."""
    if not fit.shape:
        return fit_record(fit)
    return fit_record(fit) | {"groups": [name for name, _ in members(fit)]}


def text(fit: Fit) -> str:
    if not fit.shape:
        return fit.summary()
    rows = [("group", "rows", *(text for name in fit.labels for text in (name, "+/-")), "")]
    for name, member in members(fit)[:_MOST_GROUPS_SHOWN]:
        pairs = zip(member.values, member.errors, strict=True)
        cells = [text for v, e in pairs for text in (summary.format_estimate(v, e), f"{e:.3g}")]
        remark = "" if member.converged else member.status.name.lower().replace("_", " ")
        rows.append((name, str(member.n_rows), *cells, remark))
    more = len(fit.groups) - _MOST_GROUPS_SHOWN
    title = f"{fit.description.model}, fitted by {fit.method}. {fit.message}"
    return f"{title}\n\n{summary.table(rows)}" + f"\n... and {more} more" * (more > 0)

"""A fit as a pandas table."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.results import intervals
from jaxlsq.solvers.solution import Status

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_MEASURES = ("rss", "rmse", "r_squared", "n_rows", "converged")


def to_frame(fit: "Fit", level: float) -> Any:
    import pandas as pd

    if not fit.shape:
        return pd.DataFrame(
            np.stack([fit.values, fit.errors, *fit.tests, *intervals.wald(fit, level)], axis=1),
            index=pd.Index(fit.labels, name="parameter"),
            columns=["estimate", "stderr", "t", "p", "low", "high"],
        )
    columns, values, errors = {}, np.asarray(fit.values), np.asarray(fit.errors)
    for entry, label in enumerate(fit.labels):
        columns[label] = values[..., entry].ravel()
    extras = {f"{label}_stderr": errors[..., entry] for entry, label in enumerate(fit.labels)}
    extras |= {name: getattr(fit, name) for name in _MEASURES}
    extras["status"] = np.array([status.name.lower() for status in Status])[np.asarray(fit.status)]
    for name, extra in extras.items():
        while name in columns:  # a parameter keeps its own name
            name += "_"
        columns[name] = np.ravel(extra)
    index = None
    if fit.groups is not None:
        index = pd.Index(list(fit.groups))
    elif len(fit.shape) > 1:
        index = pd.MultiIndex.from_product([range(length) for length in fit.shape])
    return pd.DataFrame(columns, index=index)

"""Standard errors that hold when the noise differs from row to row in a way nobody modelled."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.inputs.values import choices
from jaxlsq.api.results.influence import leverage_rounding, reduced, with_data
from jaxlsq.api.results.leading import to_user_matrix
from jaxlsq.errors import InputError
from jaxlsq.inference.estimate import Estimate
from jaxlsq.inference.row_sums import Scores
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.losses import Custom, Robust

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


def sandwich(fit: "Fit", kind: str) -> "Fit":
    """MacKinnon and White's four estimators, on the whitened rows."""
    if kind not in _POWERS:
        raise InputError(f"Unknown kind {kind!r}. {choices(kind, tuple(_POWERS))}")
    if isinstance(loss := fit.problem.form.loss, Robust | Custom):
        raise InputError(
            f"A fit with the {loss.name} loss has sandwich errors of its own. {kind} applies to "
            'the losses "squared", "poisson" and "logistic".'
        )
    job, estimate = with_data(fit, "Sandwich errors"), fit.estimate
    if fit.dof <= 0:
        raise InputError("Sandwich errors need more rows than parameters.")
    bread, rounding = np.asarray(estimate.unit_root), leverage_rounding(fit)
    arguments = (fit.problem, estimate.theta, bread, rounding)
    with fit.precision():
        sums, pinned = reduced(job, Scores(_POWERS[kind], Route.NORMAL), *arguments)
        squares, directions = np.linalg.eigh(np.nan_to_num(sums.matrix), "U")
        if squares[0] > np.finfo(job.dtype).eps ** 0.25 * squares[-1]:
            filling = (directions * np.sqrt(squares)).T
        else:  # the noise is so uneven that its squares would lose the quiet directions
            filling = reduced(job, Scores(_POWERS[kind], Route.QR), *arguments)[0].matrix
    if _POWERS[kind] and pinned:
        row = np.nanargmax(np.minimum(fit.leverage, 1 - 2 * rounding)) // fit.leverage[0].size
        raise InputError(
            f"{kind} is undefined, because row {row} has leverage 1: the fit passes through it "
            'whatever its value. Use "HC1", or drop the row.'
        )
    inflation = float(estimate.count / fit.dof) if kind == "HC1" else 1.0
    return dataclasses.replace(
        fit,
        description=dataclasses.replace(fit.description, sandwich=kind),
        estimate=with_root(fit, bread @ filling.T * inflation**0.5),
    )


def with_root(fit: "Fit", root: np.ndarray) -> Estimate:
    """The estimate with another covariance. Held and undetermined parameters stay so."""
    estimate = fit.estimate
    user_root = None if estimate.user_root is None else to_user_matrix(fit) @ root
    errors = np.linalg.norm(root if user_root is None else user_root, axis=1)
    stderr = np.where(estimate.held | np.isinf(estimate.stderr), estimate.stderr, errors)
    changes: dict[str, Any] = {"root": root, "user_root": user_root, "stderr": stderr}
    return estimate._replace(**changes)

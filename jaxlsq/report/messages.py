"""What a fit says about how it ended: the cause, then the remedy."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlsq.solvers.solution import Status

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

ILL_CONDITIONED = (
    "The problem is too ill-conditioned for the normal equations, which square its condition "
    'number. Use method="qr".'
)


def status_message(fit: "Fit") -> str:
    statuses = np.asarray(fit.status)
    if statuses.ndim:
        codes, counts = np.unique(statuses, return_counts=True)
        parts = [
            f"{n} {Status(code).name.lower().replace('_', ' ')}"
            for code, n in zip(codes, counts, strict=True)
        ]
        return f"Of {statuses.size} fits: {', '.join(parts)}." if parts else "There are no fits."
    status, descends = Status(int(statuses)), fit.method == "gradient"
    match status:
        case Status.CONVERGED if fit.method in ("gradient", "trust_region"):
            return f"Converged in {fit.steps} step{'s' * int(fit.steps != 1)}."
        case Status.CONVERGED:
            return "Solved in closed form."
        case Status.OUT_OF_STEPS:
            remedy = "change the learning rate" if descends else "give a closer start"
            return (
                f"Ran out of steps: not converged after {fit.steps}. Raise max_steps, or {remedy}."
            )
        case Status.STALLED:
            return (
                "Stalled: no step lowers the cost, yet its gradient is not zero. The model may "
                "have a kink or an undefined region here, or its optimum may lie at infinity. "
                "Try another start, or set bounds."
            )
        case Status.PLATEAU:
            flat = fit.layout.names_of(
                (np.asarray(fit.estimate.norms) == 0) & ~fit.problem.form.linear
            )
            return (
                f"Stopped on a plateau: the model has no gradient in {', '.join(flat)}, which is "
                "therefore undetermined. Start where it has an effect, smooth any step (where, "
                "floor) that it sits in, or hold it with fixed=."
            )
        case Status.DIVERGED:
            return (
                f"Diverged after {fit.steps} steps: the cost grew instead of falling. Lower the "
                "learning rate, or leave optimizer and precondition at their defaults."
            )
        case Status.NOT_FINITE:
            return "The model or its derivative is NaN or infinite at the start. Change the start."
        case Status.ILL_CONDITIONED:
            return ILL_CONDITIONED
        case Status.SEPARATED:
            return (
                "The outcomes are perfectly separated, so the best parameters are infinite. Add "
                "ridge=, or drop the predictor that separates them."
            )
        case Status.UNDETERMINED:
            return undetermined_note(fit)
        case Status.TOO_FEW_ROWS:
            return "There are fewer rows of data than parameters to fit."


def undetermined_note(fit: "Fit") -> str:
    size, count = fit.estimate.theta.shape[-1], int(np.min(fit.estimate.count))
    cause = (
        f"There are fewer rows ({count}) than parameters ({size}), so the"
        if count < size
        else "The"
    )
    labels = [label for label, error in zip(fit.labels, fit.errors, strict=True) if np.isinf(error)]
    listed = ", ".join(labels[:12]) + (f" and {len(labels) - 12} more" if len(labels) > 12 else "")
    return (
        f"{cause} data cannot determine {listed}: other values fit equally well, and the standard "
        "error is infinite. Remove what is redundant, hold it with fixed=, or add ridge=."
    )

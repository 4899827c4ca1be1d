"""A comparison as text: the verdict first, and who is at fault."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlsq.report.summary import format_estimate, table
from jaxlsq.solvers.solution import Status

if TYPE_CHECKING:
    from jaxlsq.api.comparison import Comparison
    from jaxlsq.api.results.result import Fit

_MOST_PARAMETERS = 20


def fault(fit: "Fit", reference: "Fit", differing: np.ndarray, is_flat: bool) -> str | None:
    """Why this fit does not bear the reference out; None if it does."""
    free = np.isinf(reference.estimate.stderr)
    loose = ", ".join(reference.undetermined)
    not_unique = f"the solution is not unique: the data cannot determine {loose}."
    if fit.status == Status.ILL_CONDITIONED:
        return not_unique if free.any() else f"the normal equations lost digits. {fit.message}"
    if fit.method == "gradient" and fit.status in (Status.OUT_OF_STEPS, Status.STALLED):
        return f"descent stopped early. {fit.message}"
    if not fit.converged:
        return fit.message[0].lower() + fit.message[1:]
    if not differing.any():
        return None if is_flat else "the gradient of the cost does not vanish at its answer."
    if free[differing].all():
        return not_unique
    names = ", ".join(fit.layout.names_of(differing))
    if fit.method == "normal":
        return f'the normal equations lost digits in {names}. Use method="qr".'
    if fit.method in ("qr", "svd"):
        return f"rounding cost it digits in {names}."
    apart = (
        np.abs(fit.estimate.values - reference.estimate.values) > 0.01 * reference.estimate.stderr
    )
    if is_flat and apart.any() and not fit.problem.is_linear:
        gap = (fit.cost - reference.cost) / (abs(reference.cost) or 1)
        if abs(gap) < 1e-8:
            return f"the solution is not unique: other values of {names} have the same cost."
        worse = "this one is" if gap > 0 else "the reference's is"
        return f"it found another minimum, and {worse} only local. Try other starts."
    solver = "descent" if fit.method == "gradient" else "the trust region"
    return (
        f"{solver} stopped early, short of the optimum in {names}. Allow it more steps or a "
        "smaller tolerance."
    )


def verdict(comparison: "Comparison") -> str:
    checks = comparison.checks
    if comparison.agree:
        digits = min(check.digits for check in checks.values())
        found = (
            f"The methods agree, to {digits:.1f} digits or more, and the gradient vanishes there."
        )
        loose = comparison.fits[comparison.reference].undetermined
        return found + f" The solution is not unique in {', '.join(loose)}." * bool(loose)
    faults = [f"  {name}: {check.fault}" for name, check in checks.items() if check.fault]
    return "\n".join(["The methods disagree.", *faults])


def comparison_summary(comparison: "Comparison") -> str:
    fits, checks = comparison.fits.values(), comparison.checks.values()
    reference = comparison.fits[comparison.reference]
    rows = [("", *comparison.fits)]
    for entry, label in enumerate(reference.labels[:_MOST_PARAMETERS]):
        error = reference.errors[entry]
        rows.append((label, *(format_estimate(fit.values[entry], error) for fit in fits)))
    if len(reference.labels) > _MOST_PARAMETERS:
        rows.append(("...", *[""] * len(fits)))
    digits = [
        "reference" if name == comparison.reference else f"{check.digits:.1f}"
        for name, check in comparison.checks.items()
    ]
    rows += [
        ("cost", *(f"{check.cost:.10g}" for check in checks)),
        ("gradient norm", *(f"{check.gradient_norm:.1e}" for check in checks)),
        ("digits shared", *digits),
        ("steps", *(str(check.steps) for check in checks)),
        ("compile time", *(f"{check.compile_time:.2f} s" for check in checks)),
        ("run time", *(f"{1e3 * check.run_time:.2f} ms" for check in checks)),
    ]
    return f"{verdict(comparison)}\n\n{table(rows)}"

"""`fit`: one model on one data set."""

import warnings
from typing import Any

from jaxlsq.api.diagnosis import precision_notes, refuse_hopeless
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.results.kept import Kept
from jaxlsq.api.results.result import Description, Fit
from jaxlsq.api.strategy import solve
from jaxlsq.errors import FitError, FitWarning
from jaxlsq.execution.precision import working_precision
from jaxlsq.inference.estimate import Estimate
from jaxlsq.report.messages import undetermined_note
from jaxlsq.solvers.solution import Status


def fit(
    model: Any,
    x: Any,
    y: Any = None,
    start: Any = None,
    *,
    method: str = "auto",
    sigma: Any = None,
    y_covariance: Any = None,
    weights: Any = None,
    ar1: Any = None,
    x_sigma: Any = None,
    noise_scale: str | None = None,
    loss: Any = "squared",
    loss_scale: Any = None,
    ridge: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    optimizer: Any = None,
    precondition: bool | str | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    tolerance: float | None = None,
    refine: bool = True,
    dtype: Any = None,
    device: Any = None,
    check: bool = True,
) -> Fit:
    """Fit `model` to `y`.

    Args:
        model: A function `f(x, a, b, ...)` written with `jax.numpy`, a stock model from
            `jaxlsq.models`, or an expression such as `"a*exp(-k*x) + c"`.
        x: An array with rows on its first axis, a dict of such arrays, or a data frame.
        y: One value, or one array of values, for each row. A row with NaN is left out.
        start: A dict, which may be partial, or a sequence in the order of the parameters.
            What is missing is searched for.
        method: "auto", "normal", "qr", "svd", "gradient" or "trust_region".
        sigma: The standard deviations of y.
        y_covariance: Or their full covariance matrix: generalised least squares.
        weights: Relative weights instead: the cost is `sum(weights * residuals**2)`.
        ar1: The correlation of neighbouring rows' errors, or True to estimate it by REML.
        x_sigma: The standard deviations of x, shaped like it: orthogonal distance regression.
        noise_scale: "known" takes sigma as absolute, and is the default with it; "estimated"
            scales the standard errors by the scatter of the residuals.
        loss: "squared", "huber", "soft_l1", "cauchy", "arctan", "tukey", "mm", "poisson",
            "logistic", or a function `loss(prediction, y)` with one value for each row.
        loss_scale: The noise's standard deviation, for a robust loss. Estimated by default.
        ridge: Adds `ridge * sum(parameter**2)` to the cost, sparing a stock model's intercept.
        bounds: Such as `{"k": (0, None)}`.
        fixed: Such as `{"c": 0.0}`.
        optimizer: Any optax optimiser, for descent. The default is L-BFGS.
        precondition: False gives textbook descent on the mean loss; "scale" and "whiten" choose
            between rescaling the parameters and also decorrelating them.
        batch_size: Descend on shuffled minibatches of this many rows.
        epochs: The number of passes over the data, in place of `max_steps`.
        seed: For the minibatches.
        max_steps: The most steps that an iterative method may take.
        tolerance: Stop once the parameters could explain only this share of the residuals.
        refine: Whether a closed form is refined in twice the working precision.
        dtype: "float32" gives up the default float64.
        device: A JAX device, "cpu" or "gpu", in place of JAX's default. Several split the rows.
        check: If False, return a fit that did not converge instead of raising.

    Raises:
        InputError: An argument cannot be used.
        FitError: The fit did not converge.
    """
    arguments = locals()
    options = Options._make([arguments[name] for name in Options._fields])
    return fit_with(model, x, y, start, options.checked())


def fit_with(model: Any, x: Any, y: Any, start: Any, options: Options) -> Fit:
    with working_precision(options.dtype, options.device) as dtype:
        job = Job(model, x, y, start, options, dtype)
        result = result_of(job, *solve(job))
    if not job.traced:
        announce(result, options)
    return result


def result_of(job: Job, estimate: Estimate, method: str) -> Fit:
    notes: tuple[str, ...] = ()
    if not job.traced:
        refuse_hopeless(job, estimate, method)
        notes = precision_notes(job, estimate)
    description = Description.of(job, job.options, method, notes)
    return Fit(description, estimate, job.problem, job.source.n_dropped, Kept(job, estimate))


def announce(result: Fit, options: Options) -> None:
    """Raise or warn about whatever the caller must not overlook."""
    failed = options.check and not result.converged
    if failed and not (result.status == Status.OUT_OF_STEPS and options.has_budget):
        raise FitError(result.message, result)
    notes = result.description.notes
    if result.estimate.null is not None and result.undetermined:
        notes += (undetermined_note(result),)
    for note in notes:
        warnings.warn(note, FitWarning, stacklevel=4)

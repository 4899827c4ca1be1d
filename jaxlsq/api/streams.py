"""`fit_stream`: data that arrives in chunks, and need never be in memory at once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxlsq.api.fitting import announce
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.stream_source import Stream
from jaxlsq.api.results.result import Description, Fit
from jaxlsq.api.strategy import gram_limit, has_closed_form, solve
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.solvers.solution import Status


def fit_stream(
    model: Any, chunks: Callable[[], Iterable[Any]], start: Any = None, **options: Any
) -> Fit:
    """Fit data that `chunks()` yields afresh at each call, as `(x, y)`.

    A chunk may also be `(x, y, {"sigma": ...})` or `(x, y, {"weights": ...})`. A well-conditioned
    linear model takes one pass; anything else takes one for each step, or with `batch_size` for
    each epoch. The options are `fit`'s.
    """
    settings = Options.of(**options)
    if not callable(chunks):
        raise InputError(
            "chunks must be a function that starts the stream anew, such as a generator function."
        )
    refused = {
        "jit, vmap or grad": is_traced(),
        "y_covariance, ar1 or x_sigma": settings.is_correlated or settings.x_sigma is not None,
        "arrays of sigma or weights: yield them with each chunk": np.ndim(settings.sigma)
        + np.ndim(settings.weights),
    }
    for what, present in refused.items():
        if present:
            raise InputError(f"fit_stream does not take {what}.")
    with working_precision(settings.dtype, settings.device) as dtype:
        stream = Stream(model, chunks, start, settings, dtype)
        job = stream.job
        if settings.descends or not has_closed_form(job.problem):
            stream.survey()
        else:
            stream.hold_if_short()
        placed = job.problem.domain if isinstance(job.source, Stream) else None
        estimate, method = solve(job)
        # A basis placed on the first chunk may suit the whole of the data badly.
        if placed is not None and not estimate.condition < gram_limit(estimate.theta):
            job.problem = job.problem._replace(domain=stream.domain())
            if not np.array_equal(placed, job.problem.domain):
                estimate, method = solve(job)
    if estimate.status == Status.TOO_FEW_ROWS:
        raise InputError("No rows are left to fit: every one has a NaN or a weight of zero.")
    description = Description.of(job, settings, method)
    result = Fit(description, estimate, job.problem, job.source.n_dropped)
    announce(result, settings)
    return result

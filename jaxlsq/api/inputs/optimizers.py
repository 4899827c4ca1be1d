"""From the options of a fit to the descent that they describe."""

import functools
from typing import Any

from jaxlsq.api.inputs.job import Job
from jaxlsq.errors import InputError
from jaxlsq.execution.sharded import Sharded
from jaxlsq.problem.fingerprint import Identity, fingerprint
from jaxlsq.solvers.descent import MOST_FOR_TRIANGLE, Descent, Preconditioner
from jaxlsq.solvers.optimizer_loop import Schedule

DEFAULT_STEPS = 10_000
_DEFAULT_EPOCHS = 50
_MOST_PATH_VALUES = 1 << 24


def descent_for(job: Job) -> Descent:
    options, problem, count = job.options, job.problem, job.source.count
    batch_size = options.batch_size if (options.batch_size or count) < count else None
    if batch_size is not None and not problem.form.rowwise:
        raise InputError("batch_size needs a model whose rows are independent; this one's are not.")
    if batch_size is not None and isinstance(job.rows, Sharded):
        raise InputError("batch_size cannot be used on rows that are split over devices.")
    steps_in_epoch = 1 if batch_size is None else -(-count // batch_size)
    max_steps = options.max_steps or DEFAULT_STEPS
    if options.epochs is not None:
        max_steps = options.epochs * steps_in_epoch
    elif batch_size is not None and options.max_steps is None:
        max_steps = max(_DEFAULT_EPOCHS * steps_in_epoch, DEFAULT_STEPS)

    preconditioner = _preconditioner(job)
    optimizer, round_steps = options.optimizer, None
    if optimizer is None:
        optimizer = _default_optimizer(None if batch_size is None else max_steps)
        # Where the curvature changes along the way, a fresh frame helps more than a long memory.
        changes = not (problem.is_linear and options.loss == "squared")
        if changes and preconditioner == "whiten" and batch_size is None:
            round_steps = 20
    keeps_path = job.keeps_path and max_steps * len(job.start) <= _MOST_PATH_VALUES
    identity = fingerprint(optimizer) or Identity(optimizer)
    schedule = Schedule(
        optimizer,
        identity,
        int(max_steps),
        round_steps,
        batch_size,
        int(options.seed),
        keeps_path,
        rows=0 if batch_size is None else count,
    )
    return Descent(schedule, preconditioner, options.tolerance)


def _preconditioner(job: Job) -> Preconditioner:
    options, problem = job.options, job.problem
    if options.precondition is False:
        return "none"
    if len(job.start) > MOST_FOR_TRIANGLE:
        return "cost"
    searches_line = options.optimizer is None and options.batch_size is None
    chosen: Any = options.precondition
    if chosen in (None, True):
        if problem.is_linear or searches_line:
            chosen = "whiten"
        else:
            # A network's weights are on a sound scale already, which its first Jacobian is not.
            chosen = "scale" if problem.form.layout.all_scalar else "cost"
    # Projecting onto bounds is sound only along the parameters' own axes.
    return (
        "scale"
        if chosen == "whiten" and problem.bounds is not None and not searches_line
        else chosen
    )


@functools.lru_cache(maxsize=32)
def _default_optimizer(minibatch_steps: int | None) -> Any:
    import optax  # slow to import, and only this path needs it

    if minibatch_steps is None:
        return optax.lbfgs()
    return optax.adam(optax.exponential_decay(0.05, minibatch_steps, 1e-5))

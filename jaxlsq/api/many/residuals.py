"""The residuals of many fits, computed from the caller's own arrays when they are asked for."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.api.many.one_fit import Common, assembled, raw_rows
from jaxlsq.api.many.stacks import Groups, Stack
from jaxlsq.api.many.stages import sizes
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import Each, as_slice, in_chunks
from jaxlsq.execution.resident import Resident
from jaxlsq.problem.block import from_real, per_row

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit


def batch_residuals(stack: Stack, groups: Groups | None, fit: "Fit") -> np.ndarray:
    job, count = stack.job, stack.count
    placed = fit.problem.domain is not stack.common.problem.domain

    def flat(field: Any) -> np.ndarray:
        return field.reshape(count, *field.shape[len(stack.shape) :])

    found = {"theta": flat(fit.estimate.theta)}
    found |= {"domain": flat(fit.problem.domain)} if placed else {}

    def own(indices: np.ndarray) -> dict[str, Any]:
        return stack.own(indices) | jax.tree.map(lambda leaf: leaf[as_slice(indices)], found)

    each = Each(_residuals, sizes(job, count))
    chunks = in_chunks(each, stack.common, own, np.arange(count), job.dtype)
    parts = [part.unpacked() for _, (part,) in chunks]
    values, rmse, size = (np.concatenate(field) for field in zip(*parts, strict=True))
    fitted, eps = flat(fit.estimate.rmse), np.finfo(job.dtype).eps
    allowed = eps**0.4 * fitted + eps**0.65 * size
    if not np.all((np.abs(rmse - fitted) <= allowed)[flat(fit.converged)]):
        raise InputError(
            "x, y or the weights have changed since the fit, and fit_many keeps no copy of them. "
            "Ask for the residuals before changing them."
        )
    values = from_real(values.reshape(-1, *values.shape[2:]), *job.reading.outputs)
    values = values.reshape(*stack.shape, stack.rows, *values.shape[1:])
    return values if groups is None else groups.unstacked(values)


def _residuals(common: Common, own: dict[str, Any]) -> tuple[tuple[Array, ...]]:
    """For every row; then their root mean square and y's, over the rows that were fitted."""
    problem, block = assembled(common, own, fresh=False)
    problem, raw = problem._replace(domain=own.get("domain", problem.domain)), raw_rows(common, own)
    residuals = raw.y - problem.form.loss.response(problem.predict(own["theta"], raw.x))
    used = per_row(Resident.whole(block).block(0).weight, residuals) != 0
    return ((residuals, *(jnp.sqrt(jnp.mean(a**2, where=used)) for a in (residuals, raw.y))),)

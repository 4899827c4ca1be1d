"""The data that a fit keeps, for what is computed only when asked for.

Small data is copied. Large data is not, so a sample of its rows and the cost at the solution are
checked before it is used again.
"""

from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.errors import InputError
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.resident import Resident
from jaxlsq.inference.estimate import Estimate
from jaxlsq.solvers.rows import block_cost

_LARGEST_COPY = 4 << 20
_WITNESSES = 64


class Kept:
    def __init__(self, job: Job, estimate: Estimate) -> None:
        source = job.source
        self._job, self._estimate = job, estimate
        self.is_private = sum(leaf.nbytes for leaf in _mutable(source.arrays)) <= _LARGEST_COPY
        if self.is_private:
            copied = isinstance(job.rows, Resident) and source.on_host
            source.own_arrays(job.rows.data if copied else None)  # type: ignore[union-attr]
        else:
            self._witnesses = self._sampled()

    @property
    def job(self) -> Job:
        """The job, with the data as it was fitted."""
        if not self.is_private and not self._unchanged():
            raise InputError(
                "x, y or the weights have changed since the fit, which keeps no copy of large "
                "data. Ask before changing them, or compute y - fit.predict(x) yourself."
            )
        return self._job

    def _sampled(self) -> list[bytes]:
        source = self._job.source
        leaves = _mutable(source.arrays)
        return [
            np.asarray(leaf[:: max(source.count // _WITNESSES, 1)]).tobytes() for leaf in leaves
        ]

    def _unchanged(self) -> bool:
        if self._sampled() != self._witnesses:
            return False
        job, estimate = self._job, self._estimate
        if not isinstance(job.rows, Chunked):
            return True
        problem = (
            job.problem
            if estimate.loss_scale is None
            else job.problem._replace(setting=estimate.loss_scale)
        )
        cost = job.rows.reduce(block_cost, problem, estimate.theta) + problem.penalty(
            estimate.theta
        )
        eps = np.finfo(estimate.theta.dtype).eps
        noise = 16 * estimate.floor * (np.sqrt(abs(estimate.cost)) + estimate.floor)
        return bool(abs(cost - estimate.cost) <= eps**0.75 * abs(estimate.cost) + noise)


def _mutable(arrays: Any) -> list[np.ndarray]:
    return [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray)]

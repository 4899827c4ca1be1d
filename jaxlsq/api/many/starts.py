"""Starts for a batch. A search costs as much as a hundred fits, so it is not made without need.

A few pilot fits are searched. If each of them also finds its optimum from the middle of their
answers, the whole batch starts there, and only fits that then look worse than the pilots are
searched for.
"""

from typing import Any

import numpy as np

from jaxlsq.api.many.one_fit import OneStart
from jaxlsq.api.many.stacks import Stack
from jaxlsq.api.many.stages import Batch, sizes
from jaxlsq.api.starting import Starting
from jaxlsq.api.strategy import has_closed_form
from jaxlsq.execution.batched import Each, as_slice, in_chunks
from jaxlsq.solvers.solution import Status

_PILOTS = 24


class Starts:
    """`own` is the stack's, with each fit's latest start."""

    def __init__(self, stack: Stack) -> None:
        self.stack, job = stack, stack.job
        needless = has_closed_form(job.problem) and not job.options.descends
        self.program = None if needless else Starting.of(job)
        self.theta: Any = None if self.program is None else np.array(stack.starts)

    @property
    def searches(self) -> bool:
        job = self.stack.job
        wanted = self.program is not None and self.program.search is not None
        return wanted and not job.problem.form.linear[list(job.absent)].all()

    def own(self, indices: np.ndarray) -> dict[str, Any]:
        own = self.stack.own(indices)
        return own if self.theta is None else own | {"theta": self.theta[as_slice(indices)]}

    def find(self, indices: np.ndarray) -> None:
        if self.program is None:
            return
        stack, job = self.stack, self.stack.job
        lockstep = not (self.searches or self.program.resistant)
        each = Each(OneStart(self.program), sizes(job, stack.count, lockstep))
        for chosen, (theta,) in in_chunks(each, stack.common, stack.own, indices, job.dtype):
            self.theta[chosen] = theta.values

    def borrow(self, middle: np.ndarray) -> None:
        """Give every fit these values for the parameters that have no start."""
        absent = list(self.stack.job.absent)
        self.theta[:] = self.stack.starts
        self.theta[:, absent] = middle[absent]


def pilots(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(count, min(count, _PILOTS), replace=False))


def solve_from_starts(stack: Stack) -> Batch:
    starts, waiting = Starts(stack), np.arange(stack.count)
    batch = Batch(stack.job, stack.common, starts.own, stack.count, fresh=True)
    plain = stack.job.problem.form.loss.name in ("squared", "poisson")
    if starts.searches and plain and stack.count > 4 * _PILOTS:
        waiting = _unsolved_from_pilots(starts, batch)
    if len(waiting):
        starts.find(waiting)
        batch.solve(waiting)
    return batch


def _unsolved_from_pilots(starts: Starts, batch: Batch) -> np.ndarray:
    everything, tried = np.arange(batch.count), pilots(batch.count)
    starts.find(tried)
    estimate = batch.solve(tried).estimate
    tried = tried[estimate.status[tried] == Status.CONVERGED]
    if len(tried) < _PILOTS // 2:
        return everything
    best = estimate.cost[tried] * (1 + 1e-6) + (1e2 * estimate.floor[tried]) ** 2
    starts.borrow(np.median(estimate.theta[tried], axis=0))
    estimate = batch.solve(tried).estimate
    if not np.all((estimate.status[tried] == Status.CONVERGED) & (estimate.cost[tried] <= best)):
        return everything
    estimate = batch.solve().estimate
    unexplained = 1 - estimate.r_squared
    usual = min(3 * np.median(unexplained[tried]), 0.5) + np.finfo(best.dtype).eps
    as_noisy = estimate.rmse <= 1.5 * np.median(estimate.rmse[tried])
    sound = (unexplained <= usual) | (as_noisy & (unexplained <= 0.5))
    sound &= estimate.status == Status.CONVERGED
    return np.flatnonzero(~sound & (estimate.status != Status.TOO_FEW_ROWS))

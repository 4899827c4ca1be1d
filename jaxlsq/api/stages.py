"""Solving a batch in stages, each for the fits that the ones before could not vouch for.

Fits first run in lockstep on the fastest route. A trust region pauses every so often, and those
not yet done are regrouped, so that they hold up no others. What is left at the end runs one fit
after another on the safest route.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlsq.api.job import Job
from jaxlsq.api.one_fit import Common, OneFit, Outcome
from jaxlsq.api.optimizers import descent_for
from jaxlsq.api.options import CLOSED_FORMS
from jaxlsq.api.strategy import Fitting, has_closed_form, require_linear
from jaxlsq.execution.batched import Each, Own, in_chunks, written
from jaxlsq.execution.plan import Batching, batching
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.block import Block
from jaxlsq.problem.losses import Robust
from jaxlsq.solvers.closed_form import ClosedForm
from jaxlsq.solvers.solution import RUNNING, Status
from jaxlsq.solvers.trust_region import TrustRegion

DEFAULT_STEPS = 200
_FIRST_PAUSE = 7
_MOST_PAUSED = 1 << 17


def sizes(job: Job, count: int, lockstep: bool = True) -> Batching:
    return batching(count, job.source.count * job.outputs * (len(job.start) + 1), lockstep)


def method_of(job: Job) -> str:
    options = job.options
    if options.descends:
        return "gradient"
    if options.method in CLOSED_FORMS:
        require_linear(job)
        return options.method
    return "qr" if options.method == "auto" and has_closed_form(job.problem) else "trust_region"


@dataclasses.dataclass
class Batch:
    job: Job
    block: Block  # what all fits share
    own: Own
    count: int
    fresh: bool  # new data, which may be too little to fit; otherwise refits of the job's
    outcome: Any = None

    def solve(self, indices: np.ndarray | None = None) -> Outcome:
        """Fit these, or all, and keep the others' results."""
        waiting = np.arange(self.count) if indices is None else indices
        largest_condition = np.finfo(self.job.dtype).eps ** -0.25
        for program, lockstep in self._stages():
            each = Each(program, sizes(self.job, self.count, lockstep))
            if lockstep and isinstance(program.fitting.solver, TrustRegion) and not self._rescales:
                self._in_rounds(each, program.fitting.solver, waiting)
            else:
                for _ in self._run(each, self.own, waiting):
                    pass
            estimate = self.outcome.estimate
            status = estimate.status[waiting]
            sound = (status == Status.CONVERGED) & (estimate.condition[waiting] < largest_condition)
            final = np.isin(status, (Status.TOO_FEW_ROWS, Status.OUT_OF_STEPS))
            waiting = waiting[~(sound | final)]
            if not len(waiting):
                break
        return self.outcome

    @property
    def _rescales(self) -> bool:
        return isinstance(self.job.problem.form.loss, Robust) and self.job.problem.setting is None

    def _stages(self) -> Iterator[tuple[OneFit, bool]]:
        """Each program, and whether it runs in lockstep."""
        job, options, problem = self.job, self.job.options, self.job.problem
        rows, method = job.source.count, method_of(job)
        whole = problem.noise is not None or not problem.form.rowwise

        def program(solver: Any, shares_design: bool = False) -> OneFit:
            block_size = rows if whole else min(rows, job.plan.block)
            return OneFit(Fitting(solver, job.conventions), block_size, self.fresh, shares_design)

        if method == "gradient":
            yield program(descent_for(job)), False
        elif method == "trust_region":
            tolerance = options.tolerance or float(np.finfo(job.dtype).eps ** 0.6)
            steps = options.max_steps or DEFAULT_STEPS
            for route in (Route.NORMAL, Route.SVD):
                solver = TrustRegion(route, steps, tolerance, keeps_history=False)
                yield program(solver), route is Route.NORMAL
        elif method == "qr":
            differing = set(self.own(np.arange(1))) - {"y", "theta"}
            if not differing and problem.ridge is None and rows >= len(job.start):
                yield program(ClosedForm(Route.QR, refine=False), shares_design=True), True
            yield program(ClosedForm(Route.QR, refine=False)), True
            yield program(ClosedForm(Route.SVD, options.refine)), False
        else:
            yield program(ClosedForm(Route(method), options.refine, method == "normal")), False

    def _run(self, each: Each, own: Own, indices: np.ndarray, until: Any = None) -> Iterator[Any]:
        common = Common(self.job.problem, self.block, until)
        for chosen, (outcome, state) in in_chunks(each, common, own, indices, self.job.dtype):
            self.outcome = written(self.outcome, self.count, chosen, outcome)
            yield chosen, state

    def _in_rounds(self, each: Each, solver: TrustRegion, indices: np.ndarray) -> None:
        blank = jax.tree.map(
            np.asarray, solver.begin(np.zeros(len(self.job.start), self.job.dtype))
        )

        def from_start(chosen: np.ndarray) -> Any:
            state = jax.tree.map(lambda a: np.broadcast_to(a, (len(chosen), *a.shape)), blank)
            return self.own(chosen) | {"state": state}

        paused: list[Any] = []
        for chosen, state in self._run(each, from_start, indices, np.int32(_FIRST_PAUSE)):
            paused.append(_unfinished(chosen, state))
            if (
                sum(len(waiting) for waiting, _ in paused) > _MOST_PAUSED
                or chosen[-1] == indices[-1]
            ):
                self._resume(each, paused, 3 * _FIRST_PAUSE // 2)
                paused = []

    def _resume(self, each: Each, paused: list[Any], until: int) -> None:
        waiting, states = jax.tree.map(lambda *parts: np.concatenate(parts), *paused)
        if not len(waiting):
            return

        def resumed(chosen: np.ndarray) -> Any:
            at = np.searchsorted(waiting, chosen)
            return self.own(chosen) | {"state": jax.tree.map(lambda leaf: leaf[at], states)}

        still = [_unfinished(*part) for part in self._run(each, resumed, waiting, np.int32(until))]
        self._resume(each, still, 2 * until)


def _unfinished(chosen: np.ndarray, state: Any) -> Any:
    at = np.flatnonzero(state.status == RUNNING)
    return jax.tree.map(lambda leaf: leaf[at], (chosen, state))

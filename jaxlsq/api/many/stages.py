"""Solving a batch in stages, each for the fits that the ones before could not vouch for.

Fits first run in lockstep on the fastest route. A trust region pauses every so often, and those
not yet done are regrouped, so that they hold up no others. What is left at the end runs one fit
after another on the safest route.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.optimizers import descent_for
from jaxlsq.api.inputs.options import CLOSED_FORMS
from jaxlsq.api.many.one_fit import Common, OneFit, Outcome, state_width
from jaxlsq.api.strategy import Fitting, gram_limit, has_closed_form, require_linear
from jaxlsq.execution.batched import Each, Own, as_slice, in_chunks
from jaxlsq.execution.packed import Packed
from jaxlsq.execution.plan import Batching, batching
from jaxlsq.inference.estimate import Estimate
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.losses import Robust
from jaxlsq.solvers.closed_form import ClosedForm
from jaxlsq.solvers.solution import RUNNING, Status
from jaxlsq.solvers.trust_region import TrustRegion

_DEFAULT_STEPS = {Route.NORMAL: 200, Route.SVD: 50}  # the second goes on from the first
_FIRST_PAUSE = 7
_MOST_PAUSED = 1 << 17


def sizes(job: Job, count: int, lockstep: bool = True) -> Batching:
    return batching(count, job.source.count * job.outputs * (len(job.start) + 1), lockstep)


def _method_of(job: Job) -> str:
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
    common: Common
    own: Own
    count: int
    fresh: bool  # new data, which may be too little to fit; otherwise refits of the job's
    outcome: Any = None
    _results: Any = None  # the same, packed

    @property
    def method(self) -> str:
        """Of the first stage, which settles most fits."""
        solver = next(self._stages())[0].fitting.solver
        return solver.route.value if isinstance(solver, ClosedForm) else _method_of(self.job)

    def solve(self, indices: np.ndarray | None = None) -> Outcome:
        """Fit these, or all, and keep the others' results."""
        waiting, own = np.arange(self.count) if indices is None else indices, self.own
        for program, lockstep in self._stages():
            each = Each(program, sizes(self.job, self.count, lockstep))
            solver = program.fitting.solver
            iterates = isinstance(solver, TrustRegion)
            if lockstep and iterates and not self._rescales:
                self._in_rounds(each, state_width(solver, len(self.job.start)), waiting)
            else:
                for _ in self._run(each, own, waiting):
                    pass
            self.outcome = outcome = self._results.unpacked()
            waiting = waiting[~is_final(outcome.estimate, solver)[waiting]]
            if not len(waiting):
                break
            own = functools.partial(self._continued, outcome.estimate.theta) if iterates else own
        return outcome

    @property
    def _rescales(self) -> bool:
        return isinstance(self.job.problem.form.loss, Robust) and self.job.problem.setting is None

    def _stages(self) -> Iterator[tuple[OneFit, bool]]:
        """Each program, and whether it runs in lockstep."""
        job, options, problem = self.job, self.job.options, self.job.problem
        rows, method = job.source.count, _method_of(job)
        whole = problem.noise is not None or not problem.form.rowwise

        def program(solver: Any, shares_design: bool = False) -> OneFit:
            block_size = rows if whole else min(rows, job.plan.block)
            return OneFit(Fitting(solver, job.conventions), block_size, self.fresh, shares_design)

        if method == "gradient":
            yield program(descent_for(job)), False
        elif method == "trust_region":
            tolerance = options.tolerance or float(np.finfo(job.dtype).eps ** 0.6)
            for route, steps in _DEFAULT_STEPS.items():
                solver = TrustRegion(
                    route, options.max_steps or steps, tolerance, keeps_history=False
                )
                yield program(solver), route is Route.NORMAL
        elif method == "qr":
            differing = set(self.own(np.arange(1))) - {"y", "theta"}
            if not differing and problem.ridge is None and rows >= len(job.start):
                yield program(ClosedForm(Route.QR, refine=False), shares_design=True), True
            if options.method == "auto":
                yield program(ClosedForm(Route.NORMAL, refine=False, recounts=True)), True
            yield program(ClosedForm(Route.QR, refine=False)), True
            yield program(ClosedForm(Route.SVD, options.refine)), False
        else:
            yield program(ClosedForm(Route(method), options.refine, method == "normal")), False

    def _continued(self, reached: np.ndarray, chosen: np.ndarray) -> Any:
        own = self.own(chosen)
        return own | {
            "theta": np.where(np.isfinite(reached[chosen]), reached[chosen], own["theta"])
        }

    def _run(self, each: Each, own: Own, indices: np.ndarray, until: Any = None) -> Iterator[Any]:
        common = dataclasses.replace(self.common, until=until)
        quick = has_closed_form(self.job.problem) and each.batching.width > 1
        for chosen, (outcome, *state) in in_chunks(
            each, common, own, indices, self.job.dtype, quick
        ):
            if self._results is None:
                shape = (self.count, outcome.values.shape[1])
                self._results = outcome.holding(np.zeros(shape, self.job.dtype, order="F"))
            self._results.values[as_slice(chosen)] = outcome.values
            yield chosen, *state

    def _in_rounds(self, each: Each, width: int, indices: np.ndarray) -> None:
        def from_start(chosen: np.ndarray) -> Any:
            return self.own(chosen) | {"state": np.zeros((len(chosen), width), self.job.dtype)}

        paused: list[Any] = []
        for chosen, state in self._run(each, from_start, indices, np.int32(_FIRST_PAUSE)):
            paused.append(_unfinished(chosen, state))
            crowded = sum(len(waiting) for waiting, _ in paused) > _MOST_PAUSED
            if crowded or chosen[-1] == indices[-1]:
                self._resume(each, paused, 3 * _FIRST_PAUSE // 2)
                paused = []

    def _resume(self, each: Each, paused: list[Any], until: int) -> None:
        waiting, states = (np.concatenate(parts) for parts in zip(*paused, strict=True))
        if not len(waiting):
            return

        def resumed(chosen: np.ndarray) -> Any:
            return self.own(chosen) | {"state": states[np.searchsorted(waiting, chosen)]}

        still = [_unfinished(*part) for part in self._run(each, resumed, waiting, np.int32(until))]
        self._resume(each, still, 3 * until)


def _unfinished(chosen: np.ndarray, state: Packed) -> tuple[np.ndarray, np.ndarray]:
    at = np.flatnonzero(state.unpacked().status == RUNNING)
    return chosen[at], state.values[at]


def is_final(estimate: Estimate, solver: Any) -> np.ndarray:
    """Whether a safer route would have nothing to add."""
    status, eps = estimate.status, np.finfo(estimate.theta.dtype).eps
    sound = (status == Status.CONVERGED.value) & (estimate.condition < eps**-0.25)
    if isinstance(solver, ClosedForm):
        # A large offset in y leaves rounding errors that only refinement takes out.
        sound &= ~(estimate.floor**2 * (1 - estimate.r_squared) > eps**1.2 * estimate.rss)
        if solver.route is Route.NORMAL:
            sound &= estimate.condition < gram_limit(estimate.theta)
    return sound | (status == Status.TOO_FEW_ROWS.value) | (status == Status.OUT_OF_STEPS.value)

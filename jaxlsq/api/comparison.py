"""`compare`: the same problem by several methods, checked against each other."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlsq.api.fitting import result_of
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import CLOSED_FORMS, DESCENT_ONLY, Options
from jaxlsq.api.results.result import Fit
from jaxlsq.api.strategy import has_closed_form, solve
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.execution.run import run
from jaxlsq.inference.agreement import Judge, whitened_slope
from jaxlsq.problem.problem import Problem
from jaxlsq.report import comparison as report
from jaxlsq.solvers.optimizer_loop import cost_and_gradient

# The most trustworthy first.
_REFERENCES = ("svd", "qr", "auto", "trust_region", "normal", "gradient")


class Check(NamedTuple):
    """How one method did."""

    cost: float
    gradient_norm: float  # of the cost at this method's answer, whitened and relative to y's size
    digits: float  # shared with the reference, in the worst parameter
    steps: int
    compile_time: float
    run_time: float
    fault: str | None  # why it does not agree


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    fits: dict[str, Fit]
    checks: dict[str, Check]
    reference: str  # the method that the others are measured against
    digits_required: float  # in the worst parameter, given the conditioning and the precision
    distances: dict[str, np.ndarray]  # of each descent from the reference, step by step

    @property
    def agree(self) -> bool:
        return all(check.fault is None for check in self.checks.values())

    @property
    def message(self) -> str:
        return report.verdict(self)

    def summary(self) -> str:
        return report.comparison_summary(self)

    def plot(self, ax: Any = None) -> Any:
        """Each descent's distance from the reference optimum, step by step."""
        from jaxlsq.report import plots

        return plots.plot_convergence(self, ax)

    def __repr__(self) -> str:
        return self.summary()


def compare(
    model: Any,
    x: Any,
    y: Any = None,
    start: Any = None,
    *,
    methods: Sequence[str] | None = None,
    devices: Sequence[Any] | None = None,
    **options: Any,
) -> Comparison:
    """Fit by each of `methods` and check the answers against each other.

    By default these are "normal", "qr", "svd" and "gradient" where there is a closed form, and
    otherwise "trust_region" and "gradient". The options are those of `fit`; `optimizer` may also
    be a dict of optimisers by name, each of which descends. With `devices`, such as
    ["cpu", "gpu"], every method runs on each. A failure is reported, not raised.
    """
    if is_traced():
        raise InputError(
            "compare times and judges its fits, so it cannot run under jit, vmap or grad."
        )
    if "method" in options:
        raise InputError("compare takes methods=[...], not method=.")
    with working_precision(options.get("dtype"), options.get("device")) as dtype:
        shared = {name: value for name, value in options.items() if name not in DESCENT_ONLY}
        if methods is None:
            problem = Job(model, x, y, start, Options.of(**shared), dtype).problem
            others = CLOSED_FORMS if has_closed_form(problem) else ("trust_region",)
            methods = ("gradient",) if callable(options.get("loss")) else (*others, "gradient")
        places = {f"@{device}": device for device in devices or ()} or {"": options.get("device")}
        runs = {
            name + where: _timed(model, x, y, start, settings._replace(device=device))
            for name, settings in _settings(methods, options, shared)
            for where, device in places.items()
        }
        if len(runs) < 2:
            raise InputError("There is only one method to run, so nothing to compare it with.")
        return _judged(runs)


def _settings(
    methods: Sequence[str], options: dict[str, Any], shared: dict[str, Any]
) -> Iterator[tuple[str, Options]]:
    methods = [methods] if isinstance(methods, str) else list(methods)
    if "gradient" not in methods:
        Options.of(method="qr", **{n: options[n] for n in DESCENT_ONLY if n in options})
    for method in methods:
        if method != "gradient":
            # A budget of steps is meant for descent; the reference must be free to finish.
            budget = {"max_steps": None} if "gradient" in methods else {}
            yield method, Options.of(**shared | budget, method=method)
            continue
        chosen = options.get("optimizer")
        for name, optimizer in (
            chosen if isinstance(chosen, Mapping) else {method: chosen}
        ).items():
            yield name, Options.of(**options | {"optimizer": optimizer}, method=method)


class _Run(NamedTuple):
    job: Job
    fit: Fit
    compile_time: float
    run_time: float


def _timed(model: Any, x: Any, y: Any, start: Any, options: Options) -> _Run:
    def once() -> tuple[Job, Fit, float]:
        began = time.perf_counter()
        job = Job(model, x, y, start, options, dtype)
        job.keeps_path = True
        return job, result_of(job, *solve(job)), time.perf_counter() - began

    # The second run finds everything compiled, and the difference is what compiling took.
    with working_precision(options.dtype, options.device) as dtype:
        *_, first = once()
        job, fit, second = once()
    return _Run(job, fit, max(first - second, 0.0), second)


def _judged(runs: dict[str, _Run]) -> Comparison:
    def trust(name: str) -> tuple[bool, int]:
        return not runs[name].fit.converged, _REFERENCES.index(runs[name].job.options.method)

    reference = min(runs, key=trust)
    best = runs[reference]
    judge = Judge.at(best.fit.estimate, _to_user(best.job), has_closed_form(best.job.problem))
    checks, distances = {}, {}
    for name, (job, fit, compile_time, run_time) in runs.items():
        estimate: Any = fit.estimate
        problem = job.problem
        if estimate.loss_scale is not None:
            problem = problem._replace(setting=estimate.loss_scale)
        _, gradient = run(cost_and_gradient, job.resident(), problem, estimate.theta)
        slope = whitened_slope(estimate, gradient)
        checks[name] = Check(
            cost=float(fit.cost),
            gradient_norm=slope / judge.size,
            digits=judge.digits(estimate.values),
            steps=int(fit.steps),
            compile_time=compile_time,
            run_time=run_time,
            fault=report.fault(
                fit, best.fit, judge.differing(estimate.values), judge.is_flat(slope)
            ),
        )
        if estimate.path is not None:
            distances[name] = judge.distances(estimate.path[: fit.steps + 1] @ _to_user(job).T)
    fits = {name: run.fit for name, run in runs.items()}
    return Comparison(fits, checks, reference, judge.digits_required, distances)


def _to_user(job: Job) -> np.ndarray:
    matrix = _basis_matrix(job.problem)
    return np.eye(len(job.start)) if matrix is None else np.add(*map(np.asarray, matrix))


_basis_matrix = jax.jit(Problem.to_user)

"""The program that one fit of a batch runs."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsq.api.starting import Starting
from jaxlsq.api.strategy import Fitting
from jaxlsq.execution.resident import Resident
from jaxlsq.inference.estimate import Estimate
from jaxlsq.problem.block import Block, missing_rows, screened
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.solution import Status, first_status


def assembled(common: tuple[Problem, Block], own: dict[str, Any]) -> tuple[Problem, Block, Array]:
    """One fit's problem and screened rows, and how many of those are missing."""
    problem, block = common
    problem = problem._replace(**{n: own[n] for n in ("fixed", "bounds") if n in own})
    block = block._replace(**{n: own[n] for n in Block._fields if n in own})
    return problem, screened(block, not problem.form.rowwise), jnp.sum(missing_rows(block))


@dataclasses.dataclass(frozen=True)
class OneFit:
    fitting: Fitting
    starting: Starting | None
    block_size: int
    fresh: bool  # new data, which places its own basis and may be too little to fit

    def __call__(self, common: tuple[Problem, Block], own: dict[str, Any]) -> Any:
        problem, block, dropped = assembled(common, own)
        placed = {"fixed": own["fixed"]} if "fixed" in own else {}
        if self.fresh and problem.form.basis is not None and "x" in own:
            placed["domain"] = problem.form.basis.domain(block.x)
        problem, theta = problem._replace(**placed), own["theta"]
        if self.starting is not None:
            theta = self.starting(Resident.whole(block), problem, theta)
        estimate = self.fitting(
            Resident(block, None, self.block_size), problem, problem.clip(theta)
        )
        fewest = len(theta) if problem.ridge is None else 1
        return flagged(estimate, fewest) if self.fresh else estimate, dropped, placed


def flagged(estimate: Estimate, fewest: int) -> Estimate:
    """Among many fits, only the status can say what a single fit raises or warns about."""
    too_few = estimate.count < fewest
    undetermined = (estimate.status == Status.CONVERGED) & jnp.any(jnp.isinf(estimate.stderr))
    status = first_status(
        (too_few, Status.TOO_FEW_ROWS),
        (undetermined, Status.UNDETERMINED),
        otherwise=estimate.status,
    )
    void = too_few | (status == Status.NOT_FINITE)
    blanked = {
        n: jnp.where(void, jnp.nan, getattr(estimate, n)) for n in ("theta", "values", "stderr")
    }
    return estimate._replace(status=status, unit_root=None, null=None, history=None, **blanked)

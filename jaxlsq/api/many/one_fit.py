"""The programs that one fit of a batch runs. Each takes what all fits share, then its own part."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.api.starting import Starting
from jaxlsq.api.strategy import Fitting
from jaxlsq.execution.packed import Packed
from jaxlsq.execution.resident import Resident
from jaxlsq.inference.estimate import Estimate, estimate
from jaxlsq.problem.block import Block, missing_rows, screened
from jaxlsq.problem.problem import Basis, Problem
from jaxlsq.problem.shared_design import SharedDesign
from jaxlsq.solvers.rows import y_moments
from jaxlsq.solvers.solution import Status, first_status
from jaxlsq.solvers.trust_region import TrustRegion


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Common:
    problem: Problem
    block: Block  # with None for what each fit has of its own
    clean: bool = dataclasses.field(metadata={"static": True})  # no NaN, and no weight of zero
    until: Any = None  # the step at which a trust region pauses


class Outcome(NamedTuple):
    estimate: Estimate
    dropped: Array
    placed: dict[str, Array]  # the fields of the problem that are this fit's own


def assembled(common: Common, own: dict[str, Any], fresh: bool = True) -> tuple[Problem, Block]:
    """One fit's problem and rows. `fresh` is for new data, which places its own basis."""
    problem = common.problem._replace(**{n: own[n] for n in ("fixed", "bounds") if n in own})
    block = raw_rows(common, own)
    if not common.clean:
        block = screened(block, missing_rows(block), not problem.form.rowwise)
    if fresh and (basis := _own_basis(common, own)):
        problem = problem._replace(domain=basis.domain(block.x))
    return problem, block


def _own_basis(common: Common, own: dict[str, Any]) -> Basis | None:
    """Any that each fit places itself: missing rows may leave it a small part of a shared x."""
    return common.problem.form.basis if "x" in own or not common.clean else None


def rows_dropped(common: Common, own: dict[str, Any]) -> Array:
    return jnp.asarray(0) if common.clean else jnp.sum(missing_rows(raw_rows(common, own)))


def raw_rows(common: Common, own: dict[str, Any]) -> Block:
    return common.block._replace(**{n: own[n] for n in Block._fields if n in own})


@dataclasses.dataclass(frozen=True)
class OneStart:
    starting: Starting

    def __call__(self, common: Common, own: dict[str, Any]) -> tuple[Array]:
        problem, block = assembled(common, own)
        return (self.starting(Resident.whole(block), problem, own["theta"]),)


@dataclasses.dataclass(frozen=True)
class OneFit:
    fitting: Fitting
    block_size: int
    fresh: bool
    shares_design: bool = False  # for complete rows only: one that is missing fails the fit

    def __call__(self, common: Common, own: dict[str, Any]) -> tuple[Any, ...]:
        """The outcome, and then the trust region's state if it was given one, packed.

        A state of zeros stands for the start.
        """
        problem, block = assembled(common, own, self.fresh and not self.shares_design)
        rows, state = Resident(block, None, self.block_size), own.get("state")
        theta = problem.clip(own["theta"])
        if self.shares_design:
            rows, shared = Resident.whole(raw_rows(common, own)), SharedDesign(*problem)
            found = self.fitting(rows, shared, jnp.zeros(theta.shape, theta.dtype))
        elif state is None:
            found = self.fitting(rows, problem, theta)
        else:
            solver, moments = self.fitting.solver, y_moments(rows)
            blank = Packed.of(solver.begin(theta))
            state = blank.holding(jnp.where(jnp.any(state != 0), state, blank.values)).unpacked()
            state = solver.iterate(rows, problem, state, moments, common.until)
            solution = solver.finish(state, problem, moments)
            # A safer route is no reason to take all the steps again.
            status = jnp.where(state.status == Status.OUT_OF_STEPS, state.status, solution.status)
            solution = solution._replace(status=status)
            found = estimate(rows, problem, solution, self.fitting.conventions)
        own_fields = ["fixed"] * ("fixed" in own)
        own_fields += ["domain"] * bool(self.fresh and _own_basis(common, own))
        placed = {name: getattr(problem, name) for name in own_fields}
        if self.fresh:
            found = flagged(found, len(theta) if problem.ridge is None else 1)
        else:
            found = found._replace(null=None, history=None)
        outcome = Outcome(found, rows_dropped(common, own), placed)
        return (outcome,) if state is None else (outcome, state)


@functools.lru_cache(maxsize=64)
def state_width(solver: TrustRegion, size: int) -> int:
    state = jax.eval_shape(solver.begin, jax.ShapeDtypeStruct((size,), jnp.float32))
    return sum(leaf.size for leaf in jax.tree.leaves(state))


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

"""Running a global fit, and giving each data set its share of the result."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.api.batch_starts import Starts
from jaxlsq.api.one_fit import Common, Outcome, assembled, flagged, rows_dropped
from jaxlsq.api.stacks import Stack
from jaxlsq.api.stages import sizes
from jaxlsq.api.values import choices
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import Each, gathered
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.plan import Plan
from jaxlsq.execution.run import run
from jaxlsq.inference.estimate import Conventions, Estimate, estimate
from jaxlsq.linalg.dense import matvec
from jaxlsq.linalg.inverse import invert
from jaxlsq.linalg.triangle import Route
from jaxlsq.problem.block import Block
from jaxlsq.problem.losses import Robust
from jaxlsq.problem.moments import moments
from jaxlsq.solvers.pooled import Pooled
from jaxlsq.solvers.rows import OneBlock
from jaxlsq.solvers.solution import (
    Solution,
    Status,
    first_status,
    nearly_stationary,
    rounding_floor,
)
from jaxlsq.solvers.trust_region import DEFAULT_STEPS, TrustRegion


def solve_pooled(stack: Stack, shared: Collection[str]) -> Outcome:
    job, count, starts = stack.job, stack.count, Starts(stack)
    _check(stack, shared)
    pooled, batching = Pooled.of(job.problem, frozenset(shared)), sizes(job, count)
    starts.find(np.arange(count))
    common = Common(job.problem, stack.common)
    members, norms, dropped = gathered(
        Each(_prepared, batching), common, starts.own, count, job.dtype
    )
    # With no start given, each data set has had its own search, and the median speaks for them.
    theta = np.median(members[1][norms > 0 if norms.any() else slice(None)], axis=0)
    solver = TrustRegion(Route.SVD, job.options.max_steps or DEFAULT_STEPS, job.options.tolerance)
    rows = Chunked.of(Block(members, norms, None), Plan(*batching, chunked=True))
    outer = run(solver, rows, pooled, theta[pooled.is_shared])

    def own(indices: np.ndarray) -> Any:
        return jax.tree.map(lambda leaf: leaf[indices], members)

    each = Each(_Share(job.conventions.weighted), batching)
    result = gathered(each, (pooled, outer), own, count, job.dtype)
    dof = result.count.sum() - (result.rank - outer.inverse.rank).sum() - outer.inverse.rank
    variance = 1.0 if job.conventions.known_noise else result.rss.sum() / dof if dof > 0 else np.nan
    result = result._replace(
        stderr=np.where(np.isinf(result.stderr), np.inf, result.stderr * np.sqrt(variance)),
        root=result.root * np.sqrt(variance),
        variance=np.full(count, variance, job.dtype),
        dof=np.full(count, dof),
    )
    return Outcome(result, dropped, {})


def _check(stack: Stack, shared: Collection[str]) -> None:
    job = stack.job
    names = job.problem.form.layout.free_names
    for name in shared:
        if name not in names:
            raise InputError(
                f"shared names {name!r}, which is not a free parameter. {choices(name, names)}"
            )
    if set(shared) == set(names):
        raise InputError("Every parameter is shared. Put the data sets end to end and call fit.")
    options = job.options
    refused = {
        "ridge": options.ridge is not None,
        "a robust loss": isinstance(job.problem.form.loss, Robust),
        "noise_scale with a likelihood": job.problem.form.loss.fixes_noise
        and not job.conventions.known_noise,
        "any method but the trust region": options.descends
        or options.method not in ("auto", "trust_region"),
        "bounds or fixed values for each fit": bool(
            {"bounds", "fixed"} & set(stack.own(np.arange(1)))
        ),
    }
    for what, present in refused.items():
        if present:
            raise InputError(f"A global fit (shared=) does not take {what}.")


def _prepared(common: Common, own: dict[str, Any]) -> Any:
    _, block = assembled(common, own)
    return (block, own["theta"]), jnp.sqrt(moments(block).squares), rows_dropped(common, own)


@dataclasses.dataclass(frozen=True)
class _Share:
    weighted: bool

    def __call__(self, common: tuple[Pooled, Solution], member: tuple[Block, Array]) -> Estimate:
        """With errors for noise of unit variance."""
        (pooled, outer), (block, start) = common, member
        assert outer.inverse is not None
        whole, is_shared = pooled.constants[0], pooled.is_shared
        theta, cost, triangle = pooled.member(block, start, outer.theta)
        own, order = int((~is_shared).sum()), np.argsort(np.argsort(is_shared, kind="stable"))
        # All the data sets together inform the shared parameters' corner of the triangle.
        factor = triangle[:-1, :-1].at[own:, own:].set(outer.inverse.factor)[:, order]
        projection = triangle[:-1, -1].at[own:].set(0)
        held = whole.pressed(theta, matvec(factor.T, projection))
        held = held.at[np.flatnonzero(is_shared)].set(outer.held)
        inverse, sums = invert(factor, projection, Route.SVD, held), moments(block)
        floor = rounding_floor(sums, inverse.norms, theta)
        settled = nearly_stationary(jnp.linalg.norm(inverse.explained), jnp.sqrt(cost), floor)
        status = first_status(
            (outer.status != Status.CONVERGED, outer.status),
            (~settled, Status.STALLED),
            otherwise=Status.CONVERGED,
        )
        solution = Solution(
            theta, theta, inverse, held, cost, sums, status, outer.steps, None, None
        )
        result = estimate(OneBlock(block), whole, solution, Conventions(True, self.weighted))
        return flagged(result, fewest=own)

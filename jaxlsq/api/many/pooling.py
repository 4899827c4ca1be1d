"""Running a global fit, and giving each data set its share of the result."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.many.one_fit import Common, Outcome, assembled, flagged, rows_dropped
from jaxlsq.api.many.stacks import Stack
from jaxlsq.api.many.stages import is_final, sizes
from jaxlsq.api.many.starts import Starts
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import Each, first
from jaxlsq.execution.borrowed import padded
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.packed import Packed
from jaxlsq.execution.plan import Batching
from jaxlsq.execution.resident import Resident
from jaxlsq.inference.estimate import Conventions, estimate
from jaxlsq.linalg.dense import norm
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
    starts.find(np.arange(count))
    own = starts.own(np.arange(count))
    _check(job, shared, own)
    width, steps = sizes(job, count).width, job.options.max_steps or DEFAULT_STEPS
    size = width << ((count - 1) // width).bit_length()
    own = jax.tree.map(lambda leaf: padded(np.asarray(leaf), size, width), own)
    batching, call = Batching(width, size), compiled(_Global.__call__, one_core=True)
    for route in (Route.NORMAL, Route.SVD):
        solver = TrustRegion(route, steps, job.options.tolerance, keeps_history=False)
        program = _Global(solver, frozenset(shared), job.conventions.weighted, batching)
        found = call(program, stack.common, own, np.int32(count))
        result, dropped, shared_rank = first(found, count).unpacked()
        if is_final(result, solver).all() and np.isfinite(result.cost).all():
            break
    dof = result.count.sum() - (result.rank - shared_rank).sum() - shared_rank[0]
    variance = 1.0 if job.conventions.known_noise else result.rss.sum() / dof if dof > 0 else np.nan
    result = result._replace(
        stderr=np.where(np.isinf(result.stderr), np.inf, result.stderr * np.sqrt(variance)),
        root=result.root * np.sqrt(variance),
        variance=np.full(count, variance, job.dtype),
        dof=np.full(count, dof),
    )
    return Outcome(result, dropped, {})


def _check(job: Job, shared: Collection[str], own: dict[str, Any]) -> None:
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
        "bounds or fixed values for each fit": bool({"bounds", "fixed"} & set(own)),
    }
    for what, present in refused.items():
        if present:
            raise InputError(f"A global fit (shared=) does not take {what}.")


@dataclasses.dataclass(frozen=True)
class _Global:
    """The whole fit as one program, with errors for noise of unit variance."""

    solver: TrustRegion
    shared: frozenset[str]
    weighted: bool
    batching: Batching

    def __call__(self, common: Common, own: dict[str, Any], count: Array) -> Packed:
        def prepared(own: dict[str, Any]) -> tuple[tuple[Block, Array], Array, Array]:
            block = Resident.whole(assembled(common, own)[1]).block(0)
            size = jnp.sqrt(moments(block).squares)
            return (block, own["theta"]), size, rows_dropped(common, own)

        members, norms, dropped = jax.vmap(prepared)(own)
        pooled = Pooled.of(common.problem, self.shared)
        # With no start given, each data set has had its own search, and the median speaks for them.
        present = jnp.arange(len(norms)) < count
        speaks = present & ((norms > 0) | ~jnp.any(present & (norms > 0)))
        starts = jnp.where(speaks[:, None], members[1][:, pooled.is_shared], jnp.nan)
        rows = Resident(Block(members, norms, None), count, self.batching.width)
        outer = self.solver(rows, pooled, jnp.nanmedian(starts, axis=0))
        return Each(self._share, self.batching)((pooled, outer), (*members, dropped), count)[0]

    def _share(self, common: tuple[Pooled, Solution], member: tuple[Block, Array, Array]) -> Any:
        (pooled, outer), (block, start, dropped), route = common, member, self.solver.route
        assert outer.inverse is not None
        whole, places = pooled.constants[0], pooled.places
        theta, cost, triangle = pooled.member(block, start, outer.theta, route)
        own = len(theta) - len(outer.theta)
        held = jnp.concatenate([pooled.held(theta, triangle), outer.held])
        triangle = pooled.without_held(theta, triangle)
        # All the data sets together inform the shared parameters' corner of the triangle.
        factor = triangle.factor.at[own:, own:].set(outer.inverse.factor)
        projection = triangle.projection[:, 0].at[own:].set(0)
        inverse = invert(factor, projection, route, None if whole.bounds is None else held)
        inverse = inverse._replace(
            root=inverse.root[places],
            null=None if inverse.null is None else inverse.null[places],
            norms=inverse.norms[places],
        )
        sums = moments(block)
        floor = rounding_floor(sums, inverse.norms, theta)
        status = first_status(
            (outer.status != Status.CONVERGED, outer.status),
            (~nearly_stationary(norm(inverse.explained), jnp.sqrt(cost), floor), Status.STALLED),
            otherwise=Status.CONVERGED,
        )
        solution = Solution(
            theta, theta, None, inverse, held[places], cost, sums, status, outer.steps, None, None
        )
        result = estimate(OneBlock(block), whole, solution, Conventions(True, self.weighted))
        return ((flagged(result, fewest=own), dropped, outer.inverse.rank),)

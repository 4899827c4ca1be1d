"""A global fit, as a problem in the shared parameters alone.

Each "row" is a whole data set. At every trial point it is fitted for its own parameters, which are
then eliminated from its triangle. What remains is the Schur complement, so the trust region runs
unchanged, at a cost linear in the number of data sets.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.linalg.dense import in_lockstep, matmul, matvec
from jaxlsq.linalg.inverse import invert
from jaxlsq.linalg.triangle import Route, Triangle, damped, reduce_columns
from jaxlsq.problem.block import Block
from jaxlsq.problem.problem import Problem, Tally
from jaxlsq.solvers.projection import project
from jaxlsq.solvers.rows import OneBlock
from jaxlsq.solvers.trust_region import TrustRegion


class Pooled(Problem):
    """`constants` holds one data set's problem; `block.x` holds each one's rows and start."""

    @staticmethod
    def of(whole: Problem, shared: frozenset[str]) -> "Pooled":
        own = frozenset(whole.form.layout.free_names) - shared
        outer = _holding(whole, own, np.zeros(len(whole.form.linear)))
        return Pooled(outer.form, [whole], bounds=outer.bounds)

    @property
    def is_shared(self) -> np.ndarray:
        """Over one data set's parameters."""
        return self.constants[0].form.layout.mask(self.form.layout.free_leaves)

    def tally(self, block: Block, theta: Array, route: Route, moved: Any = None) -> Tally:
        own = int((~self.is_shared).sum())

        def remaining(member: tuple[Block, Array]) -> tuple[Array, Array]:
            found, cost, triangle = self.member(*member, theta, route)
            factor, projection, leftover = self.without_held(found, triangle)
            rest = jnp.concatenate([factor[:, own:], projection], axis=1)
            rows = [rest[own:], jnp.pad(jnp.sqrt(leftover), (len(theta), 0))[None]]
            if route is Route.SVD:
                # What own parameters of full rank absorb, undetermined ones leave to the others.
                inverse = invert(factor[:own, :own], rest[:own], route)
                absorbed = matmul(inverse.factor, matmul(inverse.root, inverse.explained))
                rows.append(rest[:own] - absorbed)
            return jnp.concatenate(rows), cost

        with in_lockstep(True):
            rows, costs = jax.vmap(remaining)(block.x)
        rows = (rows * block.weight[:, None, None]).reshape(-1, len(theta) + 1)
        return Tally(reduce_columns(rows.T, route), jnp.sum(costs * block.weight))

    def member(
        self, block: Block, start: Array, shared: Array, route: Route
    ) -> tuple[Array, Array, Triangle]:
        """One data set's best parameters, its cost, and its triangle with the shared ones last."""
        whole, is_shared = self.constants[0], self.is_shared
        own = np.flatnonzero(~is_shared)
        theta = self.joined(start[own], shared)
        inner = _holding(whole, frozenset(self.form.layout.free_names), theta)
        inner_route = Route.NORMAL if route is Route.NORMAL else Route.QR
        if inner.is_linear and inner.bounds is None and inner.form.loss.name == "squared":
            found, _ = project(OneBlock(block), inner, theta[own], inner_route)
        else:
            solver = TrustRegion(inner_route, max_steps=100, keeps_history=False)
            found, _ = solver.improve(OneBlock(block), inner, theta[own])
        theta = self.joined(found, shared)
        leaves = whole.form.layout.free_leaves
        shared_last = sorted(leaves, key=self.form.layout.free_leaves.__contains__)
        tally = whole.tally(block, theta, route, shared_last)
        return theta, tally.cost, tally.reduced.triangle(len(theta))

    def held(self, theta: Array, triangle: Triangle) -> Array:
        """Those of a member's own parameters that press against a bound."""
        downhill = matvec(triangle.factor.T, triangle.projection[:, 0])[self.places]
        return self.constants[0].pressed(theta, downhill)[~self.is_shared]

    def without_held(self, theta: Array, triangle: Triangle) -> Triangle:
        """A parameter on its bound cannot make up for a change in the shared ones."""
        if self.constants[0].bounds is None:
            return triangle
        held = jnp.pad(self.held(theta, triangle), (0, int(self.is_shared.sum())))
        before = triangle.projection[:, 0]
        factor, after = damped(triangle.factor * ~held, before, held.astype(before.dtype))
        lost = jnp.maximum(jnp.sum(before**2) - jnp.sum(after**2), 0)
        return Triangle(factor, after[:, None], triangle.leftover + lost)

    def joined(self, own: Array, shared: Array) -> Array:
        return jnp.concatenate([own, shared])[self.places]

    @property
    def places(self) -> np.ndarray:
        """Where each parameter stands once the shared ones are put last."""
        return np.argsort(np.argsort(self.is_shared, kind="stable"))


def _holding(problem: Problem, names: frozenset[str], theta: Any) -> Problem:
    """The problem with these parameters also fixed, at their values in `theta`."""
    layout = problem.form.layout
    narrower = dataclasses.replace(layout, fixed=layout.fixed | names)
    leaves = problem.leaves(theta)
    held = [leaf.ravel() for at, leaf in enumerate(leaves) if at not in narrower.free_leaves]
    bounds = problem.bounds
    return problem._replace(
        form=problem.form.but(layout=narrower),
        fixed=jnp.concatenate(held),
        bounds=None if bounds is None else bounds[:, layout.mask(narrower.free_leaves)],
    )

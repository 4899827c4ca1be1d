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

from jaxlsq.linalg.dense import matmul, qr_factor
from jaxlsq.linalg.inverse import invert
from jaxlsq.linalg.triangle import Route, reduce_columns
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
        def remaining(member: tuple[Block, Array]) -> tuple[Array, Array]:
            _, cost, triangle = self.member(*member, theta)
            own = int((~self.is_shared).sum())
            factor, rest = triangle[:own, :own], triangle[:own, own:]
            # What own parameters of full rank absorb whole, undetermined ones leave to the others.
            inverse = invert(factor, rest, Route.SVD)
            unabsorbed = rest - matmul(factor, matmul(inverse.root, inverse.explained))
            return jnp.concatenate([unabsorbed, triangle[own:, own:]]), cost

        rows, costs = jax.vmap(remaining)(block.x)
        rows = (rows * block.weight[:, None, None]).reshape(-1, len(theta) + 1)
        return Tally(reduce_columns(rows.T, route), jnp.sum(costs * block.weight))

    def member(self, block: Block, start: Array, shared: Array) -> tuple[Array, Array, Array]:
        """One data set's best parameters, its cost, and its triangle of `[own | shared | r]`."""
        whole, is_shared = self.constants[0], self.is_shared
        own, others = np.flatnonzero(~is_shared), np.flatnonzero(is_shared)
        theta = start.at[others].set(shared)
        inner = _holding(whole, frozenset(self.form.layout.free_names), theta)
        if inner.is_linear and inner.bounds is None and inner.form.loss.name == "squared":
            found, _ = project(OneBlock(block), inner, theta[own])
        else:
            solver = TrustRegion(max_steps=100, keeps_history=False)
            found, _ = solver.improve(OneBlock(block), inner, theta[own])
        theta = theta.at[own].set(found)
        columns, cost = whole.local_rows(block, theta)
        return theta, cost, qr_factor(columns[np.array([*own, *others, len(theta)])].T)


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

"""A linear problem whose design is the same for every fit of a batch."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg.dense import matmul
from jaxlsq.linalg.triangle import Route, Triangle
from jaxlsq.problem.block import Block
from jaxlsq.problem.problem import Problem, Tally


class _Ready(NamedTuple):
    whole: Triangle

    def triangle(self, size: int) -> Triangle:
        return self.whole


class SharedDesign(Problem):
    """Factors the design apart from y, so that `vmap` over y factors it once. One block only."""

    def tally(self, block: Block, theta: Array, route: Route, moved: Any = None) -> Tally:
        columns, _ = self.local_rows(block._replace(y=jnp.zeros(block.y.shape)), theta)
        orthogonal, factor = jnp.linalg.qr(columns[:-1].T)
        residuals = self.residuals(block, theta).reshape(-1, 1)
        projection = matmul(orthogonal.T, residuals)
        leftover = jnp.sum((residuals - matmul(orthogonal, projection)) ** 2, axis=0)
        return Tally(_Ready(Triangle(factor, projection, leftover)), jnp.sum(residuals**2))  # type: ignore[arg-type]

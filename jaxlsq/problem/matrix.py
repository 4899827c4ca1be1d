"""`a @ theta = b` for a plain matrix and any number of right-hand sides."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg.dense import combined, matmul, mixed
from jaxlsq.linalg.gram import Sums, sums
from jaxlsq.linalg.triangle import Route, reduce_columns
from jaxlsq.problem.block import Block
from jaxlsq.problem.problem import Tally


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class MatrixProblem:
    """Stands in for a `Problem` before the closed form. `theta` has a column for each of b's."""

    masks: bool = False  # the rows that have no weight may still hold NaN

    is_linear = True
    bounds = None
    setting = None

    def cost(self, block: Block, theta: Array) -> Array:
        return jnp.sum(_residuals(self._sound(block), theta) ** 2, axis=1)

    def tally(self, block: Block, theta: Array, route: Route) -> Tally:
        block = self._sound(block)
        residuals = _residuals(block, theta)
        columns = jnp.concatenate([block.x.T * block.weight, residuals])
        return Tally(reduce_columns(columns, route), None)  # the closed form reads the triangle

    def products(self, block: Block, theta: Array) -> tuple[Array, Array]:
        block = self._sound(block)
        residuals = _residuals(block, theta)
        return matmul(block.x.T, (residuals * block.weight).T), jnp.sum(residuals**2, axis=1)

    def penalized(self, tally: Tally, theta: Array) -> Tally:
        return tally

    def penalty(self, theta: Array) -> Any:
        return 0.0

    def to_user(self) -> None:
        return None

    def _sound(self, block: Block) -> Block:
        if not self.masks:
            return block
        return block._replace(x=jnp.where(block.weight[:, None] != 0, block.x, 0))


def _residuals(block: Block, theta: Array) -> Array:
    # Left to itself, XLA would hand each row's short sum to a library.
    fitted = mixed(block.x.T, theta) if sums.value is Sums.UNKNOWN else combined(block.x, theta).T
    return (block.y.reshape(len(block.x), -1).T - fitted) * block.weight

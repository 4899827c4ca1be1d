"""What each block of rows contributes to the diagnostics and to sandwich errors."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg.dense import epsilon, mixed, sum_of_squares
from jaxlsq.linalg.triangle import Factor, Gram, Route, reduce_columns
from jaxlsq.problem.block import Block, per_row
from jaxlsq.problem.problem import Problem


def leverage_and_residual(block: Block, problem: Problem, theta: Array, root: Array) -> Array:
    """(rows, 2, outputs), NaN where unused. `root` inverts the triangle of these very rows."""
    basis, residuals = _orthonormal(block, problem, theta, root)
    both = jnp.stack([sum_of_squares(basis), residuals])
    both = jnp.where(_weights(block) != 0, both, jnp.nan)
    return both.reshape(2, len(block.y), -1).swapaxes(0, 1)


@dataclasses.dataclass(frozen=True)
class Scores:
    """The filling of the sandwich: squared residuals over `(1 - leverage)**power`."""

    power: int
    route: Route

    def __call__(
        self, block: Block, problem: Problem, theta: Array, root: Array, rounding: Array
    ) -> tuple[Factor | Gram, Array]:
        """Also counts the rows whose leverage is 1, to within `rounding`."""
        basis, residuals = _orthonormal(block, problem, theta, root)
        freedom = 1 - sum_of_squares(basis)
        inflation = jnp.sqrt(jnp.maximum(freedom, epsilon(theta)) ** -self.power)
        scores = basis * (residuals * inflation)
        return reduce_columns(scores, self.route), jnp.sum(freedom <= rounding, dtype=theta.dtype)


def design_with_constant(block: Block, problem: Problem, theta: Array) -> Factor:
    """The triangle of `[1 | J]`, in which all but the first row describe J's centred columns."""
    matrix, _ = problem.local_rows(block, theta)
    if problem.form.orthogonal:
        block = problem.ordinary(block, theta)
    ones = problem.whiten(_weights(block))
    if problem.form.loss.fixes_noise:
        row = (problem.predict(theta, block.x), block.y, per_row(block.weight, block.y))
        ones = jnp.where(ones != 0, problem.form.loss.curvature(*row, None).ravel() ** 0.5, 0)
    return Factor(reduce_columns(jnp.concatenate([ones[None], matrix[:-1]]), Route.QR).matrix)


def _orthonormal(block: Block, problem: Problem, theta: Array, root: Array) -> tuple[Array, Array]:
    matrix, _ = problem.local_rows(block, theta)
    return mixed(matrix[:-1], root), matrix[-1]


def _weights(block: Block) -> Array:
    return jnp.broadcast_to(per_row(block.weight, block.y), block.y.shape).ravel()

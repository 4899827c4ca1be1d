"""Small factorisations as plain array arithmetic.

Under `vmap`, LAPACK takes the matrices one after another, and on small ones the calls cost far more
than the arithmetic. These run across the whole batch at once.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array


def cholesky(upper: Array) -> Array:
    size = len(upper)
    rows: list[Array] = []
    for at in range(size):
        row = upper[at] - sum(above[at] * above for above in rows)
        rows.append(jnp.where(np.arange(size) >= at, row / jnp.sqrt(row[at]), 0))
    return jnp.stack(rows)


def qr_factor(rows: Array) -> Array:
    """By modified Gram-Schmidt, whose R is as accurate as Householder's (Björck, 1967)."""
    columns, factor = rows.T, []
    for at in range(len(columns)):
        products = jnp.sum(columns * columns[0], axis=1)
        square = jnp.where(products[0] == 0, 1, products[0])
        factor.append(jnp.pad(products / jnp.sqrt(square), (at, 0)))
        columns = columns[1:] - (products[1:] / square)[:, None] * columns[0]
    return jnp.stack(factor)


def solve_upper(factor: Array, right: Array, transposed: bool) -> Array:
    matrix = factor.T if transposed else factor
    solved: dict[int, Array] = {}
    for at in range(len(factor)) if transposed else reversed(range(len(factor))):
        known = sum(matrix[at, other] * value for other, value in solved.items())
        solved[at] = (right[at] - known) / matrix[at, at]
    return jnp.stack([solved[at] for at in sorted(solved)])

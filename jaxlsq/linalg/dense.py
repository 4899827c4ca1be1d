"""The dense kernels that everything else is built on."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg import unrolled

# True while a program is traced to run on many small problems at once.
in_lockstep = jax.make_user_context(False)
_LARGEST_UNROLLED = 10
# A solve of this many entries wakes OpenBLAS's threads, which spin through the next pass over rows.
_WAKES_BLAS = 1024


def matmul(a: Array, b: Array) -> Array:
    """A product in full precision: a GPU would otherwise use TF32."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    """A small product that fuses with its neighbours, which `matmul` does not."""
    return jnp.sum(matrix * vector, axis=-1)


def combined(columns: Array, amounts: Array) -> Array:
    """`columns @ amounts` for a tall matrix. A narrow product is cheaper fused than called."""
    if amounts.size > 64:
        return matmul(columns, amounts)
    return matvec(jnp.expand_dims(columns, range(1, amounts.ndim)), amounts.T)


def mixed(rows: Array, amounts: Array) -> Array:
    """`amounts.T @ rows` for long rows. A few are summed term by term, which vectorises."""
    if len(rows) > _LARGEST_UNROLLED:
        return matmul(amounts.T, rows)
    return functools.reduce(jnp.add, map(jnp.outer, amounts, rows))


def sum_of_squares(rows: Array) -> Array:
    """Over the first axis, in the same manner."""
    squares = rows**2
    return squares.sum(0) if len(rows) > _LARGEST_UNROLLED else functools.reduce(jnp.add, squares)


def norm(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector**2))


def epsilon(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps)


def qr_factor(rows: Array) -> Array:
    """The square R of a QR factorisation, however few the rows."""
    if _unrolls(rows):
        return unrolled.qr_factor(rows)
    missing = max(rows.shape[1] - rows.shape[0], 0)
    rows = jnp.pad(rows, ((0, missing), (0, 0))) if missing else rows
    return _lapack(functools.partial(jnp.linalg.qr, mode="r"), rows)


def cholesky(upper: Array) -> Array:
    """R with `R.T @ R` equal to the symmetric matrix whose upper triangle is given, or NaN."""
    if _unrolls(upper):
        return unrolled.cholesky(upper)
    return _lapack(functools.partial(jnp.linalg.cholesky, symmetrize_input=False), upper.T).T


def solve_upper(factor: Array, right: Array, transposed: bool = False) -> Array:
    if _unrolls(factor):
        return unrolled.solve_upper(factor, right, transposed)
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, transpose_a=transposed)
    sides = right.reshape(len(right), -1)
    if sides.size < _WAKES_BLAS or max(sides.shape) >= 64:
        return _lapack(solve, factor, sides).reshape(right.shape)
    step = (_WAKES_BLAS - 1) // len(sides)
    parts = jnp.split(sides, list(range(step, sides.shape[1], step)), axis=1)
    return jnp.concatenate([_lapack(solve, factor, part) for part in parts], axis=1)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    return _lapack(jnp.linalg.svd, matrix)


def _lapack(kernel: Callable[..., Any], *matrices: Array) -> Any:
    """On a CPU, jaxlib hands a batch to its thread pool and waits there, which can deadlock."""
    if not in_lockstep.value:
        return kernel(*matrices)
    one_at_a_time = jax.custom_batching.sequential_vmap(lambda *parts: kernel(*parts))
    return lax.platform_dependent(*matrices, cpu=one_at_a_time, default=kernel)


def _unrolls(matrix: Array) -> bool:
    return bool(in_lockstep.value) and matrix.shape[1] <= _LARGEST_UNROLLED

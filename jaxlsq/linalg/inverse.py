"""Inverting a triangle, and deciding its rank.

Columns are scaled to unit length first, so that neither depends on the parameters' units.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg.dense import epsilon, matmul, norm, solve_upper, svd
from jaxlsq.linalg.triangle import Route, column_norms, damped, nonzero


class Inverse(NamedTuple):
    root: Array  # root @ root.T is the (pseudo-)inverse of J.T @ J
    explained: Array  # root @ explained is the least-squares step
    null: Array | None  # unit directions that the data cannot see, among columns of zeros
    norms: Array  # of J's columns
    rank: Array
    condition: Array
    factor: Array  # what was inverted


def invert(factor: Array, projection: Array, route: Route, held: Array | None = None) -> Inverse:
    """Parameters marked `held` are left out, as if they were fixed."""
    norms = column_norms(factor)
    scale = nonzero(norms)
    size = len(norms)
    free = jnp.ones(size, bool) if held is None else ~held
    if route is not Route.SVD:
        scaled = factor / scale
        if held is not None:
            scaled, projection = damped(scaled * free, projection, held.astype(factor.dtype))
        root = solve_upper(scaled, jnp.eye(size, dtype=factor.dtype)) * free[:, None]
        return Inverse(
            root / scale[:, None], projection, None, norms, jnp.sum(free), norm(root), factor
        )
    # LAPACK may not return from a matrix that holds NaN.
    scaled = jnp.where(free & jnp.all(jnp.isfinite(norms)), factor / scale, 0)
    left, singular, right = svd(scaled)
    kept = singular > rank_tolerance(factor) * singular[0]
    reciprocal = jnp.where(kept, 1 / nonzero(singular), 0)
    directions = right.T * free[:, None]
    return Inverse(
        root=directions * reciprocal / scale[:, None],
        explained=matmul((left * kept).T, projection),
        null=directions * ~kept,
        norms=norms,
        rank=jnp.sum(kept),
        condition=norm(reciprocal),
        factor=factor,
    )


def rank_tolerance(factor: Array) -> float:
    """Singular values below this share of the largest are rounding noise."""
    return epsilon(factor) * (32 + len(factor) ** 0.5)


def trustworthy(inverse: Inverse, route: Route) -> Array:
    """Whether the route kept enough digits for the covariance, and cannot have missed a rank."""
    if route is Route.SVD:
        return jnp.array(True)
    return inverse.condition < epsilon(inverse.root) ** (-0.3 if route is Route.NORMAL else -0.75)


def unseen_directions(inverse: Inverse, to_user: Array | None) -> tuple[Array, Array]:
    """Null directions in the solver's coordinates and in the user's, cleared of rounding noise."""
    assert inverse.null is not None
    eps = epsilon(inverse.null)
    noise = jnp.minimum(1e3 * eps * jnp.maximum(inverse.condition, 1), eps**0.25)
    step = 1 / nonzero(inverse.norms)
    moved = jnp.sqrt(jnp.sum(inverse.null**2, axis=1, keepdims=True)) > noise
    null = jnp.where(moved, inverse.null, 0) * step[:, None]
    if to_user is None:
        return null, null
    user = matmul(to_user, null)
    reach = matmul(jnp.abs(to_user), step * moved[:, 0])
    return null, jnp.where(jnp.abs(user) > noise * reach[:, None], user, 0)


def shortening(inverse: Inverse, solution: Array, to_user: Array | None) -> Array:
    """The unseen step to the minimum-norm solution; `solution` is in the user's coordinates."""
    null, user = unseen_directions(inverse, to_user)
    lengths = column_norms(user)
    # Rows that pin the unused columns keep the system square and regular.
    pinned = jnp.diag(jnp.where(lengths > 0, epsilon(user), 1).astype(user.dtype))
    orthogonal, factor = jnp.linalg.qr(jnp.concatenate([user / nonzero(lengths), pinned]))
    amounts = solve_upper(factor, matmul(orthogonal[: len(user)].T, solution))
    return -matmul(null / nonzero(lengths), amounts)

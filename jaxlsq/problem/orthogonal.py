"""Errors in x too, as a transform of rows that solvers never see."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxlsq.linalg.dense import cholesky, epsilon, in_lockstep, matvec, solve_upper
from jaxlsq.problem.block import Block, per_row
from jaxlsq.problem.derivatives import value_and_jacobian

RowModel = Callable[[Any], Array]
_MOST_ADJUSTMENTS = 100
_GROWTH = 4.0


def straightened(model: RowModel, block: Block, reverse: bool) -> Block:
    """The ordinary rows that stand for the orthogonal problem at this point.

    Each x moves to its nearest point on the curve, and the slope there adds x's variance to y's.
    This eliminates the corrections to x row by row (Boggs, Byrd and Schnabel, "A stable and
    efficient algorithm for nonlinear orthogonal distance regression", 1987).
    """
    shift, slope = _nearest(model, block, reverse)
    weight = block.weight / jnp.sqrt(1 + block.weight**2 * _dot(slope, slope))
    return Block(_moved(block.x, block.spread, shift), block.y + _dot(slope, shift), weight)


def orthogonal_cost(model: RowModel, block: Block, reverse: bool) -> Array:
    """The sum of squared distances to the curve, with exact first and second derivatives."""
    shift, _ = _nearest(*lax.stop_gradient((model, block)), reverse)
    distances = jax.vmap(lambda row, at: _distance(model, row, _followed(model, row, at)))
    return jnp.sum(distances(block, shift))


def _distance(model: RowModel, row: Block, shift: Any) -> Array:
    miss = row.y - model(_moved(row.x, row.spread, shift))
    return (row.weight * miss) ** 2 + jnp.sum(ravel_pytree(shift)[0] ** 2)


def _followed(model: RowModel, row: Block, shift: Any) -> Any:
    """A Newton step that goes nowhere, but moves with the parameters as the nearest point does."""
    found, unravel = ravel_pytree(shift)

    def squared(at: Array) -> Array:
        return _distance(model, row, unravel(at))

    hessian = lax.stop_gradient(jax.hessian(squared)(found))
    with in_lockstep(True):
        root = solve_upper(cholesky(hessian), jnp.eye(len(found), dtype=found.dtype))
    inverse = matvec(root[:, None], root)
    step = jnp.sum(jnp.nan_to_num(inverse) * jnp.nan_to_num(jax.grad(squared)(found)), axis=1)
    return unravel(found - step + lax.stop_gradient(step))


class _Foot(NamedTuple):
    """For each row, a point on the curve. Lengths are in x's standard deviations."""

    shift: Any
    slope: Any
    step: Any  # Gauss-Newton's, towards the nearest point
    cost: Array
    rounding: Array  # in the cost


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _nearest(model: RowModel, block: Block, reverse: bool) -> tuple[Any, Any]:
    """The shift of each x, and the model's slope there, both in x's standard deviations."""
    variance, eps = block.weight**2, epsilon(block.y)

    def foot_at(shift: Any) -> _Foot:
        value, slope = _tangents(model, block, shift, reverse)
        miss = block.y - value
        pull = variance * (miss + _dot(slope, shift)) / (1 + variance * _dot(slope, slope))
        step = jax.tree.map(lambda g, u: g * per_row(pull, g) - u, slope, shift)
        cost = variance * miss**2 + _dot(shift, shift)
        return _Foot(shift, slope, step, cost, 8 * eps * (cost + variance * abs(miss * block.y)))

    def improved(state: tuple[_Foot, Array, Any]) -> tuple[_Foot, Array, Any]:
        old, share, count = state
        new = foot_at(jax.tree.map(lambda u, d: u + d * per_row(share, d), old.shift, old.step))
        first, length = count == 0, _dot(old.step, old.step)
        better = (new.cost <= old.cost + old.rounding) | first
        # Near a crest, Gauss-Newton misjudges the step's length many times over. A secant finds it.
        used = jnp.clip(1 - _dot(old.step, new.step) / length, 1 / _GROWTH, _GROWTH)
        share = jnp.where(first, 1, share / jnp.where(better, used, 2))
        kept = jax.tree.map(lambda a, b: jnp.where(per_row(better, a), a, b), new, old)
        least = eps**1.25 * (kept.cost + variance * block.y**2 * eps**0.5)
        return kept, jnp.where(share**2 * _dot(kept.step, kept.step) > least, share, 0), count + 1

    zeros, none = jax.tree.map(jnp.zeros_like, block.x), jnp.zeros_like(block.y)
    found, _, _ = lax.while_loop(
        lambda state: jnp.any(state[1] > 0) & (state[2] < _MOST_ADJUSTMENTS),
        improved,
        (_Foot(zeros, zeros, zeros, none, none), none + 1, 0),
    )
    return found.shift, found.slope


@_nearest.defjvp
def _nearest_jvp(reverse: bool, primals: Any, tangents: Any) -> Any:
    """The search's loop cannot be differentiated in reverse, and need not be."""
    found = _nearest(*primals, reverse)

    def nearby(model: RowModel, block: Block) -> tuple[Any, Any]:
        shift = jax.vmap(functools.partial(_followed, model))(block, found[0])
        return shift, _tangents(model, block, shift, reverse)[1]

    return found, jax.jvp(nearby, primals, tangents)[1]


def _tangents(model: RowModel, block: Block, shift: Any, reverse: bool) -> tuple[Array, Any]:
    """The model's value at each shifted x, and its slope there."""

    def local(x: Any, spread: Any, shift: Any) -> tuple[Array, Any]:
        value, slope = value_and_jacobian(
            lambda at: model(_moved(x, spread, at)), shift, reverse=reverse
        )
        return value, jax.tree.map(lambda part, like: part.reshape(like.shape), slope, shift)

    return jax.vmap(local)(block.x, block.spread, shift)


def _moved(x: Any, spread: Any, shift: Any) -> Any:
    return jax.tree.map(lambda x, spread, shift: x + spread * shift, x, spread, shift)


def _dot(a: Any, b: Any) -> Array:
    """Row by row."""
    sums = jax.tree.map(lambda a, b: (a * b).reshape(len(a), -1).sum(axis=1), a, b)
    return jax.tree.reduce(jnp.add, sums)

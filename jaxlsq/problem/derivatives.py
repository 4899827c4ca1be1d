"""Autodiff in which zero times infinity is zero.

`sqrt(d * x)` at x = 0 has the derivative 0 in d, but the chain rule multiplies 0 by infinity on
the way. Only the linearised computation is changed: a value that is truly NaN stays NaN.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxlsq.problem.jaxprs import bind, reinterpret


def value_and_jacobian(
    function: Callable[[Any], Array], point: Any, *, reverse: bool, guarded: bool = True
) -> tuple[Array, Any]:
    """The value, and for each leaf of `point` derivatives of shape (leaf size, *value shape)."""

    def apply(linear: Callable[[Any], Any], vector: Any) -> Any:
        return reinterpret(linear, _zero_wins, vector) if guarded else linear(vector)

    if reverse:
        value, pullback = jax.vjp(function, point)
        if value.ndim == 0:
            (gradient,) = apply(pullback, jnp.ones_like(value))
            return value, jax.tree.map(jnp.ravel, gradient)
        units = jnp.eye(value.size, dtype=value.dtype).reshape(-1, *value.shape)
        (rows,) = jax.vmap(lambda unit: apply(pullback, unit), out_axes=-1)(units)
        return value, jax.tree.map(lambda leaf: leaf.reshape(-1, *value.shape), rows)

    value, pushforward = jax.linearize(function, point)
    leaves, tree = jax.tree.flatten(point)
    ends = list(itertools.accumulate(leaf.size for leaf in leaves))

    def column(unit: Array) -> Array:
        parts = zip(jnp.split(unit, ends[:-1]), leaves, strict=True)
        return apply(pushforward, tree.unflatten(part.reshape(leaf.shape) for part, leaf in parts))

    columns = jax.vmap(column)(jnp.eye(ends[-1], dtype=value.dtype))
    return value, tree.unflatten(jnp.split(columns, ends[:-1]))


def _zero_wins(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    results = bind(eqn, operands)
    if eqn.primitive.name not in ("mul", "div"):
        return results
    return [
        lax.select(lax.ne(result, result), lax.full_like(result, 0), result) for result in results
    ]

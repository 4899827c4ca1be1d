"""The trust-region subproblem: minimise `|R s - z|` with `|d s| <= radius`, inside a box.

The damping that meets the radius is found by Newton's method (Moré, "The Levenberg-Marquardt
algorithm: implementation and theory", 1978). A step that leaves the box stops at the first wall,
which holds that parameter while the others are solved again.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import epsilon, matvec, norm, solve_upper
from jaxlsq.linalg.triangle import damped

_MOST_DAMPINGS = 24


class Step(NamedTuple):
    step: Array
    offset: Array  # how much of the residuals an undamped step would explain
    undamped: Array


class _Search(NamedTuple):
    step: Array
    offset: Array
    damping: Array
    held: Array
    inside: Array  # the furthest step so far that respects the box
    tries: Array
    running: Array


def least_damping(like: Array) -> float:
    """Keeps a singular factor of unit columns solvable, and moves no determined parameter."""
    return 16 * epsilon(like)


def trust_step(
    factor: Array,
    projection: Array,
    scale: Array,
    radius: Array,
    held: Array,
    box: Array | None,
    triangular: bool,
) -> Step:
    """`factor` has unit columns; `box` holds the lowest and highest step of each parameter."""

    def attempt(search: _Search) -> _Search:
        held, inside = search.held, search.inside
        target = projection if box is None else projection - matvec(factor, inside * held)
        diagonal = jnp.sqrt(search.damping * scale**2 + least_damping(factor) ** 2) + held
        triangle, explained = damped(factor * ~held, target, diagonal)
        free_step = solve_upper(triangle, explained)
        step = jnp.where(held, inside, free_step)
        length = norm(scale * step)
        sensitivity = norm(solve_upper(triangle, scale**2 * free_step, transposed=True))
        too_long = length > 1.1 * radius
        increase = (length / radius - 1) * (length / sensitivity) ** 2
        again = too_long
        if box is not None:
            wall = jnp.where(step < box[0], box[0], box[1])
            crosses = ~too_long & ((step < box[0]) | (step > box[1]))
            shares = jnp.where(crosses, (wall - inside) / (step - inside), jnp.inf)
            blocked = crosses & (shares <= jnp.min(shares))
            advanced = jnp.where(blocked, wall, inside + jnp.min(shares) * (step - inside))
            inside = jnp.where(jnp.any(crosses), advanced, inside)
            held, again = held | blocked, too_long | jnp.any(crosses)
        return _Search(
            step=step,
            offset=jnp.where(search.tries == 0, norm(explained), search.offset),
            damping=search.damping + jnp.where(too_long, increase, 0),
            held=held,
            inside=inside,
            tries=search.tries + 1,
            running=again & (search.tries < _MOST_DAMPINGS + (box is not None) * 2 * len(step)),
        )

    zeros, zero = jnp.zeros_like(projection), jnp.zeros_like(radius)
    start = _Search(zeros, zero, zero, held, zeros, jnp.int32(0), jnp.array(True))
    if triangular:
        # Most steps are plain Gauss-Newton ones, which need no second factorisation.
        plain = solve_upper(factor, projection)
        usable = ~held & (jnp.abs(jnp.diagonal(factor)) > epsilon(factor) ** 0.5)
        if box is not None:
            usable &= (box[0] <= plain) & (plain <= box[1])
        suffices = jnp.all(usable) & (norm(scale * plain) <= 1.1 * radius)
        start = start._replace(step=plain, offset=norm(projection), running=~suffices)
    found = lax.while_loop(lambda search: search.running, attempt, start)
    return Step(found.step, found.offset, found.damping == 0)

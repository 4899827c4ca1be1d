"""Random values for parameters, suited to the part that each plays in the model."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.problem.magnitudes import Roles

_OVERSAMPLING = 8


def draw(
    uniform: Array,
    roles: Roles,
    parameters: Sequence[int],
    misfit: Array,
    bounds: Array | None,
    most_cycles: int,
) -> Array:
    """Turn uniform numbers (5, ..., parameters) into values. `misfit` says where to look."""
    kind, blend, spread, sign, place = uniform
    level, span = roles.log_sizes[np.array(parameters)].T
    # Decades about the expected size: mostly within two, with tails that reach much further.
    decades = 0.7 * jnp.tan(2.9 * (spread - 0.5))
    values = jnp.exp(level + blend * (span - level) + np.log(10) * decades)
    values *= jnp.where(sign < 0.25, -1, 1)

    columns = []
    for column, parameter in enumerate(parameters):
        value, chance, where = values[..., column], kind[..., column], place[..., column]
        if parameter in roles.positions:
            anywhere = (misfit != 0) * jnp.mean(misfit**2)
            at = roles.positions[parameter][_pick(misfit**2 + anywhere, where)]
            value = jnp.where(chance < 0.75, at, value)
        elif parameter in roles.frequencies:
            power, axis = roles.frequencies[parameter]
            cycles = _cycles(axis, misfit, where, chance, most_cycles)
            value = jnp.exp(span[column]) * (2 * np.pi * cycles) ** (1 / power)
        elif parameter in roles.phases:
            turn = jnp.exp(span[column]) * np.pi * (2 * where - 1)
            value = jnp.where(chance < 0.75, turn, value)
        columns.append(value)
    values = jnp.stack(columns, axis=-1)
    return values if bounds is None else _within(values, bounds, blend)


def _pick(weights: Array, uniform: Array) -> Array:
    """Indices drawn in proportion to the weights."""
    totals = jnp.cumsum(weights)
    return jnp.minimum(jnp.searchsorted(totals, uniform * totals[-1]), len(weights) - 1)


def _cycles(axis: Array, misfit: Array, uniform: Array, chance: Array, most: int) -> Array:
    """Numbers of cycles across the data, drawn mostly from the peaks of the misfit's spectrum."""
    bins = 4 * most
    position = (axis - jnp.min(axis)) / jnp.ptp(axis)
    grid = jnp.zeros(_OVERSAMPLING * bins, misfit.dtype)
    grid = grid.at[jnp.round(position * bins).astype(int)].add(misfit)
    power = jnp.abs(jnp.fft.rfft(grid))[1 : _OVERSAMPLING * most]
    cycles = jnp.arange(1, _OVERSAMPLING * most, dtype=misfit.dtype) / _OVERSAMPLING
    resolved = _resolved_cycles(axis, most)
    power *= jnp.where(cycles <= resolved, 1, 0.6 * (cycles <= 4 * resolved))
    peaks = cycles[_pick((power / jnp.max(power)) ** 4, uniform)]
    return jnp.where(chance < 0.8, peaks, 0.1 * 100**uniform)


def _within(values: Array, bounds: Array, uniform: Array) -> Array:
    """Replace values outside the bounds by ones inside."""
    lower, upper = bounds
    between = lower + uniform * (upper - lower)
    between = jnp.where(lower > 0, lower * (upper / lower) ** uniform, between)
    beyond = jnp.where(jnp.isfinite(lower), lower + jnp.abs(values), upper - jnp.abs(values))
    inside = jnp.where(jnp.isfinite(upper - lower), between, beyond)
    return jnp.where((values < lower) | (values > upper), inside, values)


def aliased(roles: Roles, parameter: int, values: Array, most_cycles: int) -> Array:
    """Whether a frequency is one that evenly spaced data could not tell from a lower one."""
    power, axis = roles.frequencies[parameter]
    cycles = (jnp.abs(values) / jnp.exp(roles.log_sizes[parameter, 1])) ** power / (2 * np.pi)
    return cycles > _resolved_cycles(axis, most_cycles)


def _resolved_cycles(axis: Array, most: int) -> Array:
    if most > len(axis) // 2 >= 256:  # a sample of data that resolves more
        return jnp.asarray(most)
    return jnp.sum(jnp.diff(jnp.sort(axis)) > 0) / 2

"""Sines and cosines in float64 as plain arithmetic, within three units in the last place.

Before JAX 0.12, XLA on a CPU calls the C library for one element at a time, and again for each use
of the result. Here the angle is reduced as in Cody and Waite's "Software manual for the elementary
functions" (1980), then goes into a Taylor series.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxlsq.linalg.fences import stored
from jaxlsq.linalg.gram import Sums, sums
from jaxlsq.problem.jaxprs import bind, walk

_XLA_VECTORISES = jax.__version_info__ >= (0, 12)
_SHORT = 2**26  # the product of two whole numbers up to this is exact
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]


def with_quick_waves(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    """A rule for `walk`. It leaves loops, and functions with derivatives of their own, alone."""
    name = eqn.primitive.name
    if name in ("sin", "cos") and operands[0].dtype.kind == "f":
        return [_wave(name == "cos", operands[0])]
    if name == "jit":
        return walk(eqn.params["jaxpr"], operands, lambda a: a, with_quick_waves, inline=False)
    return bind(eqn, operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _wave(cosine: bool, x: Array) -> Array:
    value = _quick_wave(cosine, x)
    # Only in the one loop of a row's fused sums is it shared by all its uses.
    return value if sums.value is Sums.FUSED and x.size == 1 else stored(value)


@_wave.defjvp
def _wave_jvp(cosine: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    slope = _wave(not cosine, *primals)
    return _wave(cosine, *primals), tangents[0] * (-slope if cosine else slope)


@functools.partial(jax.jit, static_argnums=0)
def _quick_wave(cosine: bool, x: Array) -> Array:
    native = lax.cos if cosine else lax.sin
    if _XLA_VECTORISES or x.dtype != np.float64:
        return native(x)
    return lax.platform_dependent(x, cpu=functools.partial(_by_series, int(cosine)), default=native)


def _by_series(quarters_ahead: int, x: Array) -> Array:
    """Beyond 2**52 the phase is lost, as it is in x itself: its neighbours are a radian away."""
    first, second, third, last = _quarter_turn()
    coarse = jnp.rint(x * (2 / math.pi / _SHORT)) * _SHORT
    rest = x - coarse * first - coarse * second
    fine = jnp.rint((rest - coarse * third) * (2 / math.pi))
    angle = rest - fine * first - fine * second - coarse * third - fine * third
    angle = jnp.clip(angle - (coarse + fine) * last, -1, 1)
    square = angle * angle
    quarter = fine - 4 * jnp.floor((fine + quarters_ahead) / 4) + quarters_ahead
    sine = angle + angle * square * _polynomial(_SINE, square)
    value = jnp.where((quarter == 1) | (quarter == 3), _polynomial(_COSINE, square), sine)
    return jnp.where(quarter >= 2, -value, value)


def _quarter_turn() -> list[float]:
    """Four addends of pi / 2, all but the last short enough to multiply exactly."""
    rest, parts = Fraction("1.5707963267948966192313216916397514420985846996875529"), []
    for _ in range(3):
        mantissa, exponent = math.frexp(rest)
        parts.append(math.ldexp(round(mantissa * _SHORT) / _SHORT, exponent))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = lax.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = lax.add(lax.mul(total, x), np.float64(coefficient))
    return total

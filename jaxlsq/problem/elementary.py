"""Sines, cosines and powers, which take most of the time in a model that has them.

On a CPU, XLA computes a sine again for each use of it, and before JAX 0.12 calls the C library for
one element at a time. There the angle is reduced as in Cody and Waite's "Software manual for the
elementary functions" (1980) and goes into a Taylor series, within three units in the last place.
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
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from jaxlsq.linalg.fences import stored
from jaxlsq.linalg.gram import Sums, sums
from jaxlsq.problem.jaxprs import bind, walk

QUICKENED = ("sin", "cos", "pow")
_XLA_VECTORISES = jax.__version_info__ >= (0, 12)
_SHORT = 2**26  # the product of two whole numbers up to this is exact
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]


def quickly(closed: Any, inputs: list[Any]) -> list[Any]:
    """Evaluate a jaxpr. Its loops, and functions with derivatives of their own, are left alone."""
    return walk(closed, inputs, lambda constant: constant, _rule, inline=False)


def _rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    name = eqn.primitive.name
    if name == "jit":
        return quickly(eqn.params["jaxpr"], operands)
    if name not in QUICKENED or any(operand.dtype.kind != "f" for operand in operands):
        return bind(eqn, operands)
    if name != "pow":
        return [_wave(name == "cos", *operands)]
    # XLA has faster code for some exponents that it knows.
    return [_power(*operands)] if isinstance(operands[1], jax.core.Tracer) else bind(eqn, operands)


@jax.custom_jvp
def _power(base: Array, exponent: Array) -> Array:
    return lax.pow(base, exponent)


def _by_base(tangent: Array, value: Array, base: Array, exponent: Array) -> Array:
    """Divides the value by the base, where JAX's own rule raises to a second power."""
    at_edge = (base == 0) | jnp.isinf(base)
    limit = jnp.where((exponent > 1) == (base == 0), 0, np.inf)
    limit = jnp.where(exponent == 0, 0, jnp.where(exponent == 1, 1, limit * jnp.sign(exponent)))
    limit = jnp.where(exponent == 2, 2 * base, limit)  # which has a slope of its own
    return tangent * jnp.where(at_edge, limit, exponent * value / jnp.where(at_edge, 1, base))


def _by_exponent(tangent: Array, value: Array, base: Array, exponent: Array) -> Array:
    return tangent * (value * jnp.log(jnp.where(base == 0, 1, base)))


@functools.partial(_power.defjvp, symbolic_zeros=True)
def _power_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value = _power(*primals)
    parts = [
        rule(tangent, value, *primals)
        for rule, tangent in zip((_by_base, _by_exponent), tangents, strict=True)
        if not isinstance(tangent, SymbolicZero)
    ]
    return value, functools.reduce(jnp.add, parts)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _wave(cosine: bool, x: Array) -> Array:
    value = _jaxlsq_wave(cosine, x)
    # Only in the one loop of a row's fused sums is it shared by all its uses.
    return value if sums.value is Sums.FUSED and x.size == 1 else stored(value)


@_wave.defjvp
def _wave_jvp(cosine: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    slope = _wave(not cosine, *primals)
    return _wave(cosine, *primals), tangents[0] * (-slope if cosine else slope)


@functools.partial(jax.jit, static_argnums=0)
def _jaxlsq_wave(cosine: bool, x: Array) -> Array:
    native = lax.cos if cosine else lax.sin
    if _XLA_VECTORISES or x.dtype != np.float64:
        return native(x)
    return lax.platform_dependent(x, cpu=functools.partial(_by_series, int(cosine)), default=native)


def _by_series(quarters_ahead: int, x: Array) -> Array:
    """NaN beyond 2**64, where neighbouring values of x are hundreds of turns apart."""
    first, second, third, last = _quarter_turn()
    coarse = jnp.rint(x * (2 / math.pi / _SHORT)) * _SHORT
    rest = x - coarse * first - coarse * second
    fine = jnp.rint((rest - coarse * third) * (2 / math.pi))
    angle = rest - fine * first - fine * second - coarse * third - fine * third
    angle = jnp.where(jnp.abs(x) <= 2.0**64, angle - (coarse + fine) * last, np.nan)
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

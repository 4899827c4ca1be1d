"""Arithmetic in twice the working precision, on unevaluated sums `high + low`.

Sums follow Knuth's two-sum and products Dekker's "A floating-point technique for extending the
available precision" (1971).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.linalg.gram import totals


class Twofold(NamedTuple):
    high: Array
    low: Array

    def merge(self, other: "Twofold") -> "Twofold":
        return add(self, other)


def exact(value: Array) -> Twofold:
    return Twofold(value, jnp.zeros_like(value))


def rounded(a: Twofold) -> Array:
    return a.high + a.low


def negative(a: Twofold) -> Twofold:
    return Twofold(-a.high, -a.low)


def add(a: Twofold, b: Twofold) -> Twofold:
    high = lax.add(a.high, b.high)
    taken = lax.sub(high, a.high)
    error = lax.add(lax.sub(a.high, lax.sub(high, taken)), lax.sub(b.high, taken))
    return Twofold(high, lax.add(error, lax.add(a.low, b.low)))


def subtract(a: Twofold, b: Twofold) -> Twofold:
    return add(a, negative(b))


def multiply(a: Twofold, b: Twofold) -> Twofold:
    # Each partial product is exact, so a compiler that fuses multiply-adds changes nothing.
    (a_top, a_rest), (b_top, b_rest) = _halves(a.high), _halves(b.high)
    top, middle = a_top * b_top, a_top * b_rest + a_rest * b_top
    high = top + middle
    error = (top - high) + middle + a_rest * b_rest
    return Twofold(high, error + (a.high * b.low + a.low * (b.high + b.low)))


def divide(a: Twofold, b: Twofold) -> Twofold:
    quotient = a.high / b.high
    remainder = subtract(a, multiply(exact(quotient), b))
    return Twofold(quotient, rounded(remainder) / rounded(b))


def power(a: Twofold, exponent: int) -> Twofold:
    if exponent <= 0:
        one = exact(jnp.ones_like(a.high))
        return divide(one, power(a, -exponent)) if exponent else one
    if exponent == 1:
        return a
    root = power(a, exponent // 2)
    square = multiply(root, root)
    return multiply(square, a) if exponent % 2 else square


def total(a: Twofold, axes: Sequence[int]) -> Twofold:
    """Terms that are rounded to one coarse grid add exactly in any order, so the sums vectorise.

    See Rump, Ogita and Oishi, "Accurate floating-point summation part I" (2008).
    """
    axes = tuple(axes)
    high, low = lax.optimization_barrier(a)
    reach = lax.optimization_barrier(4 * jnp.abs(lax.stop_gradient(high)).sum(axes, keepdims=True))
    coarse = (high + reach) - reach
    return add(*map(exact, totals([coarse, high - coarse + low], axes)))


def _halves(a: Array) -> tuple[Array, Array]:
    """Two numbers of half the mantissa each that sum to `a`."""
    dropped = (np.finfo(a.dtype).nmant + 2) // 2
    integer = np.dtype(f"int{8 * a.dtype.itemsize}").type
    bits = lax.add(lax.bitcast_convert_type(a, integer), integer(1 << (dropped - 1)))
    top = lax.bitcast_convert_type(lax.bitwise_and(bits, integer(-1 << dropped)), a.dtype)
    return top, a - top

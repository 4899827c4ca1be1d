"""Polynomials in one or several variables, fitted as Chebyshev series on the range of the data."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.errors import InputError
from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import in_lockstep
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.models.base import Binding, Context, Model, as_matrix, count_variables, variables
from jaxlsq.problem.block import namespace
from jaxlsq.problem.fingerprint import ByValue

MOST_TERMS = 500
Exponents = tuple[tuple[int, ...], ...]


@dataclasses.dataclass(frozen=True)
class Chebyshev(ByValue):
    """The domain holds each variable's centre, and the factor that scales it to [-1, 1]."""

    exponents: Exponents

    def domain(self, x: Any) -> Any:
        xp = namespace(x)
        sample = as_matrix(x, xp)
        if xp is np:
            low, high = sample.min(axis=0), sample.max(axis=0)
        else:
            low, high = (
                sample[0] + sign * _largest(sign * (sample - sample[0])) for sign in (-1, 1)
            )
        return xp.array([(low + high) / 2, 2 / xp.where(high > low, high - low, 2)])

    def matrix(self, domain: Array) -> Twofold:
        exponents = np.array(self.exponents)
        if in_lockstep.value and exponents.shape[1] == 1:
            centre, factor = domain[:, 0]
            return twofold.exact(_rounded_powers_of_x(centre, factor, len(exponents) - 1).T)
        product = None
        for (centre, factor), powers in zip(domain.T, exponents.T, strict=True):
            table = _powers_of_x(centre, factor, int(powers.max()))
            entries = Twofold(*(part[powers][:, powers].T for part in table))
            product = entries if product is None else twofold.multiply(product, entries)
        assert product is not None
        return product


def _largest(values: Array) -> Array:
    """Of each column, and zero at least. XLA vectorises a maximum only over integers."""
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")
    return lax.bitcast_convert_type(bits.max(axis=0, initial=0), values.dtype)


def _powers_of_x(centre: Array, factor: Array, degree: int) -> Twofold:
    """Row k holds the coefficients, in plain powers of x, of `T_k((x - centre) * factor)`."""

    def following(pair: tuple[Twofold, Twofold], multiple: Any) -> tuple[Any, Twofold]:
        previous, current = pair
        raised = jax.tree.map(lambda part: jnp.pad(part[:-1], (1, 0)), current)
        shifted = twofold.subtract(raised, twofold.multiply(current, twofold.exact(centre)))
        scaled = twofold.multiply(shifted, twofold.exact(multiple * factor))
        return (current, twofold.subtract(scaled, previous)), current

    one = twofold.exact(jnp.eye(1, degree + 1, dtype=centre.dtype)[0])
    multiples = np.minimum(np.arange(1, degree + 2), 2).astype(centre.dtype)
    return lax.scan(following, (twofold.exact(0 * one.high), one), multiples)[1]


def _rounded_powers_of_x(centre: Array, factor: Array, degree: int) -> Array:
    """The same in working precision, which is all that a fit that is not refined can use."""
    rows = [jnp.eye(1, degree + 1, dtype=centre.dtype)[0]]
    for at in range(degree):
        times_t = (jnp.pad(rows[-1][:-1], (1, 0)) - centre * rows[-1]) * factor
        rows.append(lax.optimization_barrier(2 * times_t - rows[-2] if at else times_t))
    return jnp.stack(rows)


@dataclasses.dataclass(frozen=True)
class Polynomial(Model):
    degree: int
    prefix: str = ""

    def bind(self, context: Context) -> Binding:
        exponents = self._exponents(count_variables(context.x, self))
        names = [self.prefix + "c" + "_".join(map(str, powers)) for powers in exponents]

        def function(x: Any, params: dict[str, Any], domain: Any) -> Array:
            if context.conditioned:
                scaled = [(v - domain[0, at]) * domain[1, at] for at, v in enumerate(variables(x))]
                tables = [_chebyshev(vector, self.degree) for vector in scaled]
            else:
                tables = [[v**power for power in range(self.degree + 1)] for v in variables(x)]
            terms = [_term(params[n], tables, e) for n, e in zip(names, exponents, strict=True)]
            return sum(terms[1:], terms[0] + jnp.zeros_like(variables(x)[0]))

        basis = Chebyshev(exponents) if context.conditioned else None
        return Binding(dict.fromkeys(names, ()), function, basis, (names[0],), smooth=True)

    def _exponents(self, count: int) -> Exponents:
        """By total degree, which makes the change of basis triangular."""
        if (terms := math.comb(count + self.degree, count)) > MOST_TERMS:
            raise InputError(
                f"{self} in {count} variable(s) has {terms} terms; the limit is {MOST_TERMS}. "
                "Lower the degree, and check that x has its rows on the first axis."
            )
        return tuple(
            tuple(map(chosen.count, range(count)))
            for total in range(self.degree + 1)
            for chosen in itertools.combinations_with_replacement(range(count), total)
        )

    def __str__(self) -> str:
        return f"polynomial({self.degree})"


def _chebyshev(t: Array, degree: int) -> list[Any]:
    table: list[Any] = [1, t]
    twice = t + t
    while len(table) <= degree:
        table.append(twice * table[-1] - table[-2])
    return table


def _term(coefficient: Array, tables: Sequence[Sequence[Array]], powers: Sequence[int]) -> Array:
    for table, power in zip(tables, powers, strict=True):
        coefficient = coefficient * table[power] if power else coefficient
    return coefficient


def polynomial(degree: int, *, prefix: str = "") -> Polynomial:
    """`c0 + c1*x + ...`. With several variables, `c2_1` multiplies `x0**2 * x1`."""
    if not isinstance(degree, numbers.Integral) or degree < 0:
        raise InputError(f"degree must be a whole number from 0 up, not {degree!r}.")
    return Polynomial(int(degree), prefix)

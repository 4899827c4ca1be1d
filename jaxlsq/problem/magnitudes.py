"""How large each parameter should be, and what part it plays, read from the model and the data.

This is dimensional analysis on the jaxpr. Terms that are added must be of one size, the argument
of an exponential or a sine must be near 1, and the output must be as large as y. In logarithms
those are linear equations for the parameters' sizes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jaxlsq.problem.jaxprs import COMPARISONS, REARRANGING, TRANSCENDENTAL, bind, walk

_SUMS = {"add", "add_any", "sub", "max", "min", "complex", "atan2", "concatenate", "stack"}
_SAME_SIZE = REARRANGING | {"convert_element_type", "abs", "real", "imag", "conj", "reduce_sum"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0, "cbrt": 1 / 3}
_WEAK = 1e-3


class Roles(NamedTuple):
    log_sizes: Array  # (parameters, 2): by the data's magnitude, and by its range
    positions: dict[int, Array]  # parameters that are subtracted from data: that data, by row
    frequencies: dict[int, tuple[float, Array]]  # their power in a sine's argument, and its data
    phases: set[int]


@dataclasses.dataclass(frozen=True)
class _Size:
    """A value that depends on parameters: their powers times a known factor."""

    powers: np.ndarray
    log_factor: Any
    axis: Any = None  # the data that it varies with, if any
    rates: frozenset[int] = frozenset()  # the parameters that multiply that data
    gain: Any = None  # set if the value is just this number times one parameter


def read_roles(model: Callable[..., Array], count: int, y: Array) -> Roles:
    """`model` takes `count` scalars and returns a prediction for each row of y."""
    reader = _Reader(count, len(y))
    closed = jax.make_jaxpr(model)(*[jnp.ones((), y.dtype)] * count)
    inputs = [_Size(unit, jnp.zeros(2), gain=1.0) for unit in np.eye(count)]
    (output,) = walk(closed, inputs, lambda constant: constant, reader.rule)
    reader.equate(reader.sized(output), reader.sized(y), _WEAK)
    matrix = np.array([powers for powers, _ in reader.equations])
    sides = jnp.stack([side for _, side in reader.equations])
    log_sizes = jnp.sum(np.linalg.pinv(matrix)[:, :, None] * sides, axis=1)
    return Roles(log_sizes.astype(y.dtype), reader.positions, reader.frequencies, reader.phases)


class _Reader:
    def __init__(self, count: int, rows: int) -> None:
        self.rows = rows
        self.one = _Size(np.zeros(count), jnp.zeros(2))
        self.equations: list[tuple[np.ndarray, Array]] = []
        self.positions: dict[int, Array] = {}
        self.frequencies: dict[int, tuple[float, Array]] = {}
        self.phases: set[int] = set()
        self.offsets: set[int] = set()

    def sized(self, value: Any) -> _Size:
        if isinstance(value, _Size):
            return value
        value = jnp.real(jnp.asarray(value)) + jnp.imag(jnp.asarray(value)) + 0.0
        value = jnp.where(jnp.isfinite(value), value, 0)
        level, span = jnp.mean(jnp.abs(value)), jnp.ptp(value)
        sizes = jnp.stack([level, jnp.where(span > 0, span, level)])
        axis = value.ravel() if value.size == self.rows else None
        return _Size(self.one.powers, jnp.log(jnp.where(sizes > 0, sizes, 1)), axis)

    def equate(self, a: _Size, b: _Size, weight: float = 1.0) -> None:
        self.equations.append(
            (weight * (a.powers - b.powers), weight * (b.log_factor - a.log_factor))
        )

    def rule(self, eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        if not any(isinstance(operand, _Size) for operand in operands):
            return bind(eqn, operands)
        return [self._result(eqn, operands)] * len(eqn.outvars)

    def _result(self, eqn: JaxprEqn, operands: list[Any]) -> _Size:
        name, sizes = eqn.primitive.name, [self.sized(operand) for operand in operands]
        first = sizes[0]
        if name in _SUMS or name in COMPARISONS:
            return self._sum(name, operands, sizes)
        if name in _SAME_SIZE:
            return first
        if name == "neg":
            return dataclasses.replace(first, gain=None if first.gain is None else -first.gain)
        if name in ("mul", "dot_general", "div"):
            return _product(operands, sizes, -1 if name == "div" else 1)
        if name == "select_n":
            return next((a for a in operands[1:] if isinstance(a, _Size)), sizes[1])
        exponent = _POWERS.get(name, eqn.params.get("y"))
        if name == "pow" and isinstance(operands[1], np.ndarray) and operands[1].size == 1:
            exponent = float(operands[1].item())
        if exponent is not None:
            return _Size(first.powers * exponent, first.log_factor * exponent, first.axis)
        if name in ("sin", "cos", "tan") or (name == "exp" and _is_complex(eqn)):
            self._note_periodic(first)
        firm = name in TRANSCENDENTAL
        for at, size in enumerate(sizes):
            self.equate(size, self.one, 1.0 if firm or (name, at) == ("pow", 1) else 30 * _WEAK)
        return dataclasses.replace(self.one, axis=_axis(sizes))

    def _sum(self, name: str, operands: list[Any], sizes: list[_Size]) -> _Size:
        for other in sizes[1:]:
            self.equate(sizes[0], other)
        varying = next((size for size in sizes if size.axis is not None), sizes[0])
        for size in sizes:
            if size.gain is None or varying.axis is None:
                continue
            parameter = int(np.argmax(size.powers))
            self.offsets.add(parameter)
            if not varying.powers.any() and any(not isinstance(a, _Size) for a in operands):
                sign = -1 if name.startswith("add") else 1
                self.positions[parameter] = sign * varying.axis / size.gain
        rates = frozenset().union(*(size.rates for size in sizes))
        return _Size(varying.powers, varying.log_factor, varying.axis, rates)

    def _note_periodic(self, argument: _Size) -> None:
        for parameter in argument.rates:
            if argument.powers[parameter]:
                self.frequencies[parameter] = (argument.powers[parameter], argument.axis)
        self.phases |= self.offsets - set(self.positions)


def _product(operands: Sequence[Any], sizes: Sequence[_Size], power: int) -> _Size:
    a, b = sizes
    rates = a.rates | b.rates
    for scalar, other in ((a, b), (b, a)):
        if scalar.axis is None and other.axis is not None:
            rates |= set(np.flatnonzero(scalar.powers).tolist())
    gain = None
    for size, other, exponent in ((a, operands[1], power), (b, operands[0], 1)):
        is_number = not isinstance(other, _Size) and other.size == 1
        if size.gain is not None and is_number and (size is a or power == 1):
            gain = size.gain * jnp.real(other).reshape(()) ** exponent
    powers, log_factor = a.powers + power * b.powers, a.log_factor + power * b.log_factor
    return _Size(powers, log_factor, _axis(sizes), rates, gain)


def _axis(sizes: Sequence[_Size]) -> Any:
    return next((size.axis for size in sizes if size.axis is not None), None)


def _is_complex(eqn: JaxprEqn) -> bool:
    return eqn.outvars[0].aval.dtype.kind == "c"  # type: ignore[attr-defined]

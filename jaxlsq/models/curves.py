"""Named curves. Every amplitude is a height, not an area."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.errors import InputError
from jaxlsq.models.base import Binding, Context, Model, count_variables, variables

SHAPES: dict[str, Callable[..., Array]] = {}


@dataclasses.dataclass(frozen=True)
class Curve(Model):
    name: str
    prefix: str = ""

    def bind(self, context: Context) -> Binding:
        shape = SHAPES[self.name]
        arguments = inspect.signature(shape).parameters.values()
        names = [a.name for a in arguments if a.kind is not a.POSITIONAL_ONLY]
        needed, given = len(arguments) - len(names), count_variables(context.x, self)
        if needed and given != needed:
            raise InputError(f"{self} takes {needed} column(s) of x, but x has {given}.")

        def function(x: Any, params: dict[str, Any], domain: Any) -> Array:
            return shape(*variables(x)[:needed], *[params[self.prefix + name] for name in names])

        prefixed = [self.prefix + name for name in names]
        return Binding(
            dict.fromkeys(prefixed, ()), function, spared=() if needed else (prefixed[0],)
        )

    def __str__(self) -> str:
        return f"{self.name}(prefix={self.prefix!r})" if self.prefix else f"{self.name}()"


def _curve(shape: Callable[..., Array]) -> Callable[..., Curve]:
    """Turn a function of (variables, /, parameters) into the maker of its model."""
    SHAPES[shape.__name__] = shape

    def make(prefix: str = "") -> Curve:
        return Curve(shape.__name__, prefix)

    make.__name__, make.__doc__ = shape.__name__, shape.__doc__
    return make


@_curve
def constant(offset: Array) -> Array:
    """`offset`: a flat baseline."""
    return offset


@_curve
def exponential(x: Array, /, amplitude: Array, rate: Array) -> Array:
    """`amplitude * exp(-rate * x)`."""
    return amplitude * jnp.exp(-rate * x)


@_curve
def power_law(x: Array, /, amplitude: Array, exponent: Array) -> Array:
    """`amplitude * x**exponent`."""
    return amplitude * x**exponent


@_curve
def gaussian(x: Array, /, amplitude: Array, center: Array, sigma: Array) -> Array:
    """`amplitude * exp(-(x - center)**2 / (2 * sigma**2))`."""
    return amplitude * jnp.exp(-0.5 * ((x - center) / sigma) ** 2)


@_curve
def lorentzian(x: Array, /, amplitude: Array, center: Array, gamma: Array) -> Array:
    """`amplitude / (1 + ((x - center) / gamma)**2)`; gamma is the half width at half height."""
    return amplitude / (1 + ((x - center) / gamma) ** 2)


@_curve
def pseudo_voigt(
    x: Array, /, amplitude: Array, center: Array, fwhm: Array, fraction: Array
) -> Array:
    """A Lorentzian (its share is `fraction`) and a Gaussian of one full width at half height."""
    square = (2 * (x - center) / fwhm) ** 2
    return amplitude * (fraction / (1 + square) + (1 - fraction) * jnp.exp2(-square))


@_curve
def logistic(x: Array, /, amplitude: Array, center: Array, rate: Array) -> Array:
    """`amplitude / (1 + exp(-rate * (x - center)))`."""
    return amplitude * jax.nn.sigmoid(rate * (x - center))


@_curve
def logistic4(x: Array, /, bottom: Array, top: Array, ec50: Array, hill: Array) -> Array:
    """The dose-response curve `bottom + (top - bottom) / (1 + (ec50 / x)**hill)`."""
    return top + (bottom - top) / (1 + (x / ec50) ** hill)


@_curve
def michaelis_menten(x: Array, /, vmax: Array, km: Array) -> Array:
    """`vmax * x / (km + x)`."""
    return vmax * x / (km + x)


@_curve
def sinusoid(x: Array, /, amplitude: Array, frequency: Array, phase: Array) -> Array:
    """`amplitude * sin(2 * pi * frequency * x + phase)`."""
    return amplitude * jnp.sin(2 * jnp.pi * frequency * x + phase)


@_curve
def damped_sinusoid(
    x: Array, /, amplitude: Array, frequency: Array, phase: Array, rate: Array
) -> Array:
    """A sinusoid times `exp(-rate * x)`."""
    return SHAPES["sinusoid"](x, amplitude, frequency, phase) * jnp.exp(-rate * x)


@_curve
def gaussian2d(
    x: Array,
    y: Array,
    /,
    amplitude: Array,
    center_x: Array,
    center_y: Array,
    sigma_x: Array,
    sigma_y: Array,
) -> Array:
    """A Gaussian spot over two columns of x, with its axes along them."""
    squares = ((x - center_x) / sigma_x) ** 2 + ((y - center_y) / sigma_y) ** 2
    return amplitude * jnp.exp(-0.5 * squares)

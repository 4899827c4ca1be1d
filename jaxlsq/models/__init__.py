"""Stock models. They add and multiply: `gaussian(prefix="p1_") + polynomial(1)`."""

from typing import Any

from jaxlsq.errors import InputError
from jaxlsq.models.base import Function, Model
from jaxlsq.models.curves import (
    constant,
    damped_sinusoid,
    exponential,
    gaussian,
    gaussian2d,
    logistic,
    logistic4,
    lorentzian,
    michaelis_menten,
    power_law,
    pseudo_voigt,
    sinusoid,
)
from jaxlsq.models.expression import Expression
from jaxlsq.models.linear_model import linear
from jaxlsq.models.polynomial_model import polynomial

__all__ = [
    "Model",
    "as_model",
    "constant",
    "damped_sinusoid",
    "exponential",
    "gaussian",
    "gaussian2d",
    "linear",
    "logistic",
    "logistic4",
    "lorentzian",
    "michaelis_menten",
    "polynomial",
    "power_law",
    "pseudo_voigt",
    "sinusoid",
]


def as_model(model: Any) -> Model:
    """A function, an expression or a formula as a `Model`, which can be added to stock ones."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str) and "~" in model:
        from jaxlsq.models.formula import Formula  # pandas and formulaic are slow to import

        return Formula(model)
    if isinstance(model, str):
        return Expression(model)
    if not callable(model):
        raise InputError(
            f"model must be a function, a stock model or an expression, not {type(model).__name__}."
        )
    if str(getattr(model, "__module__", "")).startswith("jaxlsq.models."):
        raise InputError(f"Call the stock model to make one: models.{model.__name__}(...).")
    return Function(model)

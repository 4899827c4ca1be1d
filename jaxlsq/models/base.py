"""What every kind of model provides, and models built from others."""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.errors import InputError
from jaxlsq.problem.fingerprint import ByValue
from jaxlsq.problem.problem import Basis


class Context(NamedTuple):
    """What a model may know when it settles its parameters."""

    x: Any  # with a `shape` in place of each array, for one row
    outputs: tuple[int, ...]  # the shape of one row of y
    named: frozenset[str]  # in `start`, `bounds` or `fixed`
    positional: int  # the length of `start`, if it is a sequence
    conditioned: bool  # whether a basis may stand in for the parameters


class Binding(NamedTuple):
    shapes: dict[str, tuple[int, ...] | None]  # by parameter; None leaves the shape to the start
    function: Callable[[Any, dict[str, Any], Any], Any]  # of x, the parameters and the domain
    basis: Basis | None = None
    spared: tuple[str, ...] = ()  # from the ridge penalty
    smooth: bool = False  # known to have finite derivatives everywhere
    centred: bool = True  # has an intercept, as far as is known


class Model(ByValue):
    """Models add and multiply. Calling one evaluates it: `model(x, **params)`."""

    def bind(self, context: Context) -> Binding:
        raise NotImplementedError

    def adapted(self, x: Any, y: Any) -> tuple["Model", Any, Any]:
        """The model, x and y to fit. A model that learns an encoding from the data does so here."""
        return self, x, y

    def encoded(self, x: Any) -> Any:
        """New x in the form that `adapted` gave."""
        return x

    def check_noisy(self, columns: Collection[str] | None) -> None:
        """Refuse errors in these columns of x (None for all) if the encoding would hide them."""

    def __call__(self, x: Any, **params: Any) -> Array:
        context = Context(x, (), frozenset(params), 0, conditioned=False)
        return self.bind(context).function(x, params, None)

    def __add__(self, other: "Model") -> "Model":
        return Combined("+", self, other) if isinstance(other, Model) else NotImplemented

    def __mul__(self, other: "Model") -> "Model":
        return Combined("*", self, other) if isinstance(other, Model) else NotImplemented


@dataclasses.dataclass(frozen=True)
class Combined(Model):
    symbol: str
    left: Model
    right: Model

    def bind(self, context: Context) -> Binding:
        context = context._replace(conditioned=False, positional=0)
        left, right = self.left.bind(context), self.right.bind(context)
        if shared := [name for name in left.shapes if name in right.shapes]:
            raise InputError(
                f"Two parts of the model both have a parameter {shared[0]!r}. Give each its own "
                'prefix, as in gaussian(prefix="p1_"); to share a parameter, write a function.'
            )
        combine = operator.add if self.symbol == "+" else operator.mul

        def function(x: Any, params: dict[str, Any], domain: Any) -> Array:
            return combine(left.function(x, params, None), right.function(x, params, None))

        return Binding(left.shapes | right.shapes, function, spared=left.spared + right.spared)

    def __str__(self) -> str:
        parts = [
            f"({part})" if self.symbol == "*" and getattr(part, "symbol", "") == "+" else str(part)
            for part in (self.left, self.right)
        ]
        return f" {self.symbol} ".join(parts)


@dataclasses.dataclass(frozen=True)
class Function(Model):
    """A user's `f(x, a, b, ...)`."""

    function: Callable[..., Any]

    def bind(self, context: Context) -> Binding:
        positional: list[str] = []
        keywords: list[str] = []
        arguments = list(inspect.signature(self.function).parameters.values())[1:]
        starred = any(argument.kind is argument.VAR_POSITIONAL for argument in arguments)
        for at, argument in enumerate(arguments):
            name, kind = argument.name, argument.kind
            if kind is argument.VAR_POSITIONAL:
                count = context.positional - at or sum(n.startswith(name) for n in context.named)
                positional += [f"{name}{index}" for index in range(count)]
            elif kind is argument.VAR_KEYWORD:
                keywords += sorted(context.named - {*positional, *keywords})
            elif kind is argument.POSITIONAL_ONLY or (starred and kind < argument.KEYWORD_ONLY):
                positional.append(name)
            elif (
                argument.default is argument.empty
                or name in context.named
                or at < context.positional
            ):
                keywords.append(name)

        def function(x: Any, params: dict[str, Any], domain: Any) -> Any:
            by_name = {name: params[name] for name in keywords}
            return self.function(x, *[params[name] for name in positional], **by_name)

        return Binding(dict.fromkeys(positional + keywords), function)

    def __str__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def variables(x: Any) -> list[Any]:
    """Each predictor as its own vector, from a vector, a matrix or a table."""
    if isinstance(x, Mapping | tuple):
        columns = x.values() if isinstance(x, Mapping) else x
        return [vector for column in columns for vector in variables(column)]
    return [x] if x.ndim == 1 else [x[:, at] for at in range(x.shape[1])]


def as_matrix(x: Any, xp: Any = jnp) -> Any:
    if isinstance(x, Mapping | tuple) or x.ndim == 1:
        return xp.stack(variables(x), axis=1)
    return x


def count_variables(x: Any, model: Model) -> int:
    if isinstance(x, Mapping | tuple):
        columns = x.values() if isinstance(x, Mapping) else x
        return sum(count_variables(column, model) for column in columns)
    if len(x.shape) > 2:
        raise InputError(f"{model} needs x to be a vector, a matrix or a table, not {x.ndim}-D.")
    return x.shape[1] if len(x.shape) == 2 else 1

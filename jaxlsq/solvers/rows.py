"""What a solver may ask of the data, wherever and however it is stored."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.problem.block import Block
from jaxlsq.problem.moments import Moments, moments

State = TypeVar("State")


class Rows(Protocol):
    """Functions are called as `function(block, *args)`; they must be defined at module level.

    A solver keeps its own arithmetic in jitted functions, so the same code runs as one compiled
    program or, for data that is fed in chunks, step by step from Python.
    """

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        """Every block's result, merged."""

    def median(self, function: Callable[..., Array], *args: Any) -> Array:
        """The median of the values that the function gives for each row, NaN aside."""

    def loop(
        self, running: Callable[[State], Any], step: Callable[[State], State], state: State
    ) -> State:
        """Repeat `step` while `running`."""


class RandomAccess(Rows, Protocol):
    """Rows that one compiled program can reach all of."""

    @property
    def length(self) -> Array: ...

    def take(self, indices: Array) -> Block: ...


class Fed(Rows, Protocol):
    """Rows that reach compiled code a piece at a time, so that their loops run in Python."""

    def residents(self) -> Iterator[RandomAccess]:
        """One pass."""


def is_fed(rows: Rows) -> TypeGuard[Fed]:
    return hasattr(rows, "residents")


def blank_result(rows: Rows, function: Callable[[], Any], in_python: Any) -> Any:
    """A loop's first state, where it will hold the function's result. Python needs no shapes."""
    if is_fed(rows):
        return in_python
    return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(function))


def either(
    rows: Rows, condition: Array, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """A choice between two functions that may pass over the rows."""
    if is_fed(rows):
        return then() if condition else otherwise()
    return lax.cond(condition, then, otherwise)


def y_moments(rows: Rows) -> Moments:
    return rows.reduce(moments)


def block_cost(block: Block, problem: Any, theta: Array) -> Array:
    return problem.cost(block, theta)


def block_tally(block: Block, problem: Any, theta: Array, route: Any) -> Any:
    return problem.tally(block, theta, route)


class OneBlock(NamedTuple):
    """Rows that are few enough to take at once, inside a compiled program."""

    block: Block

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self.block, *args)

    def median(self, function: Callable[..., Array], *args: Any) -> Array:
        return jnp.nanmedian(function(self.block, *args))

    def loop(self, running: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        return lax.while_loop(running, step, state)

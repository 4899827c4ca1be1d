"""Boundaries that steer how XLA runs a program on a CPU. None of them changes a value."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import in_lockstep
from jaxlsq.linalg.gram import Sums, sums

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@jax.custom_jvp
def stored(arrays: Any) -> Any:
    """The same arrays, which XLA must write out before it goes on.

    It fuses across an `optimization_barrier`, into loops that may repeat work or fail to vectorise.
    It cannot fuse across a `while`, even one that never runs.
    """
    return _jaxlsq_fence(arrays)


stored.defjvp(lambda primals, tangents: (stored(*primals), *tangents))


@jax.jit
def _jaxlsq_fence(arrays: Any) -> Any:
    def through_loop(arrays: Any) -> Any:
        state = _unforeseen(False), arrays
        return lax.while_loop(lambda s: s[0], lambda s: jax.tree.map(_flipped, s), state)[1]

    return lax.platform_dependent(arrays, cpu=through_loop, default=lambda arrays: arrays)


def _flipped(array: Array) -> Array:
    """Any change will do: XLA takes what a loop leaves alone out of it."""
    return ~array if array.dtype == bool else -array


def small_step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`jax.jit`, for arithmetic on nothing larger than the triangle.

    XLA shares out a program's many tiny kernels among threads, which take longer to wake than the
    kernels to run. A branch that holds only small arrays stays on one thread.
    """
    jitted = jax.jit(function)

    @functools.wraps(function)
    def step(*args: Arguments.args, **named: Arguments.kwargs) -> Result:
        run = functools.partial(jitted, *args, **named)
        if not is_one_fit_on_cpu():
            return run()
        shapes = jitted.eval_shape(*args, **named)
        return lax.cond(_unforeseen(True), run, lambda: jax.tree.map(jnp.zeros_like, shapes))

    return step


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Bundle:
    stacks: dict[Any, Array]
    tree: Any = dataclasses.field(metadata={"static": True})
    places: tuple[Any, ...] = dataclasses.field(metadata={"static": True})


def bundled(state: Any) -> Any:
    """A loop's state as a few arrays: copying many at each step wakes XLA's threads too."""
    if not is_one_fit_on_cpu():
        return state
    leaves, tree = jax.tree.flatten(state)
    groups: dict[Any, list[Array]] = {}
    places = []
    for leaf in leaves:
        group = groups.setdefault(kind := (leaf.shape, leaf.dtype.kind == "f"), [])
        places.append((kind, len(group), leaf.dtype))
        group.append(leaf)
    return _Bundle({kind: jnp.stack(group) for kind, group in groups.items()}, tree, tuple(places))


def unbundled(state: Any) -> Any:
    if not isinstance(state, _Bundle):
        return state
    return state.tree.unflatten(state.stacks[k][at].astype(dtype) for k, at, dtype in state.places)


def is_one_fit_on_cpu() -> bool:
    """In a program of the library's own, which nothing will batch."""
    return sums.value is not Sums.UNKNOWN and not in_lockstep.value


def _unforeseen(flag: bool) -> Array:
    return lax.optimization_barrier(jnp.array(flag))

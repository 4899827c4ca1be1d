"""Many independent problems, in chunks that each run as one compiled call."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.execution.borrowed import borrow, sliced
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.packed import Packed
from jaxlsq.execution.plan import Batching
from jaxlsq.execution.precision import chosen_devices, scope
from jaxlsq.execution.workers import cores, in_parallel
from jaxlsq.linalg.dense import in_lockstep

Program = Callable[[Any, Any], tuple[Any, ...]]
Own = Callable[[np.ndarray], Any]
_QUIET_CHUNKS = 100


@dataclasses.dataclass(frozen=True)
class Each:
    """`program(common, own)` for the first `count` entries along the first axis of `own`."""

    program: Program
    batching: Batching

    def __call__(self, common: Any, own: Any, count: Array) -> list[Packed]:
        """Each thing that the program returns, transposed so that a field is one stretch."""
        width, size = self.batching

        def one(own: Any) -> list[Packed]:
            return [Packed.of(part) for part in self.program(common, own)]

        @jax.jit
        def group(at: Array) -> list[Packed]:
            chosen = sliced(own, at, width)
            if width == 1:
                return jax.tree.map(lambda a: a[:, None], one(jax.tree.map(lambda a: a[0], chosen)))
            with in_lockstep(True):
                return jax.vmap(one, out_axes=1)(chosen)

        def stored(index: Array, results: list[Packed]) -> list[Packed]:
            at = jnp.int32(index * width)
            return jax.tree.map(
                lambda whole, new: lax.dynamic_update_slice_in_dim(whole, new, at, 1),
                results,
                group(at),
            )

        if width == size:
            return group(jnp.int32(0))
        shapes = group.eval_shape(jnp.int32(0))
        empty = jax.tree.map(lambda a: jnp.zeros((len(a), size), a.dtype), shapes)
        return lax.fori_loop(0, -(-count // width), stored, empty)


def in_chunks(
    each: Each, common: Any, own: Own, indices: np.ndarray, dtype: np.dtype, quick: bool = False
) -> Iterator[tuple[np.ndarray, list[Packed]]]:
    """Some of the indices and their results, until all are done. `own(indices)` gives inputs.

    A few groups of a `quick` program take less time than waking another core.
    """
    devices, (width, size) = chosen_devices(), each.batching
    # Chunks are left part empty where that gives every core or device one.
    filled = min(size, -(-len(indices) // (width * (len(devices) or cores()))) * width)
    filled = size if quick and not devices and len(indices) <= 8 * width else filled
    program = compiled(Each.__call__, one_core=True)

    def filled_out(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return borrow(leaf, size, width)
        return leaf if len(leaf) == size else leaf[np.arange(size) % len(leaf)]

    def work(start: int) -> tuple[np.ndarray, list[Packed]]:
        chosen = indices[start : start + filled]
        with scope(dtype, devices[start // filled % len(devices)] if devices else None):
            inputs = jax.tree.map(filled_out, own(chosen))
            results = program(each, common, inputs, np.int32(len(chosen)))
        return chosen, [first(part, len(chosen)) for part in results]

    starts = range(0, len(indices), filled)
    yield from _with_progress(in_parallel(work, starts, dtype, common), len(starts))


def first(results: Packed, count: int) -> Packed:
    """So many of `Each`'s results, on the host and a row each."""
    return results.holding(np.asarray(results.values).T[:count])


def as_slice(indices: np.ndarray) -> Any:
    """Rising indices as a slice where they have no gaps, since that copies nothing."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def _with_progress(chunks: Iterable[Any], count: int) -> Iterable[Any]:
    if count < _QUIET_CHUNKS or not sys.stderr.isatty():
        return chunks
    from rich.console import Console
    from rich.progress import track

    return track(chunks, "Fitting", count, console=Console(stderr=True), transient=True)

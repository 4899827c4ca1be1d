"""Many independent problems, in chunks that each run as one compiled call."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.execution.plan import Batching
from jaxlsq.execution.precision import chosen_devices, scope
from jaxlsq.execution.run import run
from jaxlsq.execution.workers import cores, in_parallel
from jaxlsq.linalg.dense import in_lockstep

Program = Callable[[Any, Any], Any]
Own = Callable[[np.ndarray], Any]
_QUIET_CHUNKS = 100


@dataclasses.dataclass(frozen=True)
class Each:
    """`program(common, own)` for the first `count` entries along the first axis of `own`."""

    program: Program
    batching: Batching

    def __call__(self, common: Any, own: Any, count: Array) -> Any:
        width, size = self.batching

        @jax.jit
        def group(own: Any) -> Any:
            if width == 1:
                return self.program(common, jax.tree.map(lambda leaf: leaf[0], own))
            with in_lockstep(True):
                return jax.vmap(self.program, in_axes=(None, 0))(common, own)

        def part(at: Any) -> Any:
            return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, at, width), own)

        def stored(index: Array, results: Any) -> Any:
            at = index * width
            return jax.tree.map(
                lambda whole, new: lax.dynamic_update_index_in_dim(whole, new, at, 0),
                results,
                group(part(at)),
            )

        if width == size > 1:
            return group(own)
        shapes = group.eval_shape(part(0))
        empty = jax.tree.map(lambda a: jnp.zeros((size, *a.shape[width > 1 :]), a.dtype), shapes)
        return lax.fori_loop(0, -(-count // width), stored, empty)


def in_chunks(
    each: Each, common: Any, own: Own, indices: np.ndarray, dtype: np.dtype
) -> Iterator[tuple[np.ndarray, Any]]:
    """Some of the indices and their results, until all are done. `own(indices)` gives inputs."""
    devices, (width, size) = chosen_devices(), each.batching
    # Chunks are left part empty where that gives every core or device one.
    filled = min(size, -(-len(indices) // (width * (len(devices) or cores()))) * width)

    def work(start: int) -> tuple[np.ndarray, Any]:
        chosen = indices[start : start + filled]
        with scope(dtype, devices[start // filled % len(devices)] if devices else None):
            inputs = jax.tree.map(lambda leaf: _filled_out(leaf, width, size), own(chosen))
            results = run(each, common, inputs, np.int32(len(chosen)), one_core=True)
        return chosen, jax.tree.map(lambda leaf: leaf[: len(chosen)], results)

    starts = range(0, len(indices), filled)
    yield from _with_progress(in_parallel(work, starts, dtype, common), len(starts))


def gathered(each: Each, common: Any, own: Own, count: int, dtype: np.dtype) -> Any:
    """The results of all `count` problems."""
    results = None
    for chosen, part in in_chunks(each, common, own, np.arange(count), dtype):
        results = written(results, count, chosen, part)
    return results


def written(results: Any, count: int, chosen: np.ndarray, part: Any) -> Any:
    """`results` with `part` stored in it. None stands for `count` results that are all to come."""
    if results is None:
        results = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), part)
    place = as_slice(chosen)
    for whole, values in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
        whole[place] = values
    return results


def as_slice(indices: np.ndarray) -> Any:
    """Rising indices as a slice where they have no gaps, since that copies nothing."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else indices


def _filled_out(leaf: Any, width: int, size: int) -> Any:
    count = len(leaf)
    if count == size:
        return leaf
    if not isinstance(leaf, np.ndarray):
        return leaf[np.arange(size) % count]
    full = np.empty((size, *leaf.shape[1:]), leaf.dtype)
    full[:count] = leaf
    full[count : -(-count // width) * width] = leaf[-1]
    return full


def _with_progress(chunks: Iterable[Any], count: int) -> Iterable[Any]:
    if count < _QUIET_CHUNKS or not sys.stderr.isatty():
        return chunks
    from rich.console import Console
    from rich.progress import track

    return track(chunks, "Fitting", count, console=Console(stderr=True), transient=True)

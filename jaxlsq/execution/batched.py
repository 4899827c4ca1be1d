"""Many independent problems, in chunks that each run as one vectorised program."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxlsq.execution.precision import chosen_devices, scope
from jaxlsq.execution.run import run
from jaxlsq.execution.workers import in_parallel

_QUIET_CHUNKS = 200


@dataclasses.dataclass(frozen=True)
class Each:
    """`program(common, own)` for each entry along the first axis of `own`."""

    program: Callable[[Any, Any], Any]
    lockstep: bool  # vectorised; otherwise one after another, so that a slow one delays no other

    def __call__(self, common: Any, own: Any) -> Any:
        if self.lockstep:
            return jax.vmap(self.program, in_axes=(None, 0))(common, own)
        return lax.map(lambda one: self.program(common, one), own)


def gathered(
    each: Each,
    common: Any,
    own: Callable[[np.ndarray], Any],
    indices: np.ndarray,
    size: int,
    dtype: np.dtype,
    results: Any = None,
) -> Any:
    """These problems' results, written into any earlier ones. `own(indices)` gives their inputs."""
    devices = chosen_devices()

    def work(start: int) -> tuple[np.ndarray, Any]:
        chosen = indices[start : start + size]
        with scope(dtype, devices[start // size % len(devices)] if devices else None):
            return chosen, run(each, common, own(np.resize(chosen, size)))

    starts = range(0, len(indices), size)
    for chosen, part in _with_progress(in_parallel(work, starts, dtype), len(starts)):
        if results is None:
            results = jax.tree.map(lambda a: np.empty((len(indices), *a.shape[1:]), a.dtype), part)
        for whole, values in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[chosen] = values[: len(chosen)]
    return results


def _with_progress(chunks: Iterable[Any], count: int) -> Iterable[Any]:
    if count < _QUIET_CHUNKS or not sys.stderr.isatty():
        return chunks
    from rich.console import Console
    from rich.progress import track

    return track(chunks, "Fitting", count, console=Console(stderr=True), transient=True)

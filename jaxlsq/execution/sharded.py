"""Rows split over several devices, on one host or many. Only reduced blocks cross between them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from jaxlsq.execution.resident import Resident, median_by_counting
from jaxlsq.linalg.triangle import merge
from jaxlsq.problem.block import Block

_ROWS = "rows"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sharded:
    data: Block
    mesh: Mesh = dataclasses.field(metadata={"static": True})
    size: int = dataclasses.field(metadata={"static": True})  # rows in a block

    @staticmethod
    def of(block: Block, devices: Sequence[Any], size: int) -> "Sharded":
        """Arrays that are already split over these devices stay where they are."""
        count = len(block.y)
        if spare := -count % len(devices):
            weight = np.ones(count, block.y.dtype) if block.weight is None else block.weight
            block = jax.tree.map(lambda leaf: _extended(leaf, spare, "edge"), block)
            block = block._replace(weight=_extended(weight, spare, "constant"))
        mesh = _mesh(tuple(devices))
        data = jax.device_put(block, NamedSharding(mesh, Spec(_ROWS)))
        return Sharded(data, mesh, min(size, len(block.y) // len(devices)))

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        def everywhere(rows: Resident, *args: Any) -> Any:
            parts = lax.all_gather(rows.reduce(function, *args), _ROWS)
            first, rest = (
                jax.tree.map(lambda a, at=at: a[at], parts) for at in (0, slice(1, None))
            )
            return lax.scan(lambda total, part: (merge(total, part), None), first, rest)[0]

        return self._on_each(everywhere, args, Spec())

    def median(self, function: Callable[..., Array], *args: Any) -> Array:
        values = self._on_each(lambda rows, *args: rows.map(function, *args), args, Spec(_ROWS))
        return median_by_counting(values)

    def loop(self, running: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        return lax.while_loop(running, step, state)

    def _on_each(self, work: Callable[..., Any], args: Any, result: Spec) -> Any:
        return jax.shard_map(
            lambda data, args: work(Resident(data, None, self.size), *args),
            mesh=self.mesh,
            in_specs=(Spec(_ROWS), Spec()),
            out_specs=result,
            check_vma=False,
        )(self.data, args)


def devices_of(arrays: Any) -> tuple[Any, ...]:
    """Those that any of these arrays is spread over, in the order of its rows; or none."""
    for leaf in jax.tree.leaves(arrays):
        if _is_spread(leaf):
            starts = leaf.sharding.devices_indices_map(leaf.shape)
            return tuple(sorted(starts, key=lambda d: (starts[d][0].start or 0, d.id)))
    return ()


def by_rows(array: Any) -> Any:
    """The same buffers on this module's mesh, whose axis needs no annotation on each operation."""
    if not _is_spread(array) or not array.ndim:
        return array
    devices = devices_of(array)
    split = not array.is_fully_replicated and len(array) % len(devices) == 0
    return jax.device_put(array, NamedSharding(_mesh(devices), Spec(_ROWS) if split else Spec()))


def on_every_host(tree: Any, devices: Sequence[Any]) -> Any:
    """A few rows as NumPy arrays, the same in every process."""
    whole = NamedSharding(_mesh(tuple(devices)), Spec())
    return jax.tree.map(
        lambda a: np.asarray(jax.device_put(a, whole) if _is_spread(a) else a), tree
    )


def _is_spread(leaf: Any) -> bool:
    concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return concrete and len(leaf.sharding.device_set) > 1


def _extended(leaf: Any, rows: int, mode: Any) -> Any:
    xp: Any = np if isinstance(leaf, np.ndarray) else jnp
    return xp.pad(leaf, [(0, rows)] + [(0, 0)] * (leaf.ndim - 1), mode)


@functools.lru_cache(maxsize=16)
def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), (_ROWS,), axis_types=(jax.sharding.AxisType.Auto,))

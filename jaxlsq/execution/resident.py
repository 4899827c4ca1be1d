"""Rows that one compiled program holds whole, and visits block by block."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.execution.borrowed import is_borrowed, padded, sliced
from jaxlsq.linalg.triangle import merged
from jaxlsq.problem.block import Block, per_row


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Resident:
    data: Block
    count: Any  # of real rows, where the arrays are padded; otherwise None
    size: int = dataclasses.field(metadata={"static": True})  # rows in a block

    @staticmethod
    def whole(block: Block) -> "Resident":
        return Resident(block, None, len(block.y))

    @staticmethod
    def padded(block: Block, capacity: int, size: int) -> "Resident":
        """A private copy of host arrays, filled out with some of their rows."""
        data = jax.tree.map(lambda leaf: padded(leaf, capacity, size), block)
        return Resident(data, np.int32(len(block.y)), size)

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._blocks == 1:
            return function(self.block(0), *args)
        return merged(lambda index: function(self.block(index), *args), self._used_blocks)

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """Each block's values, end to end; rows that overlap or pad have no weight."""
        visit = jax.jit(lambda index: function(self.block(index), *args))
        one = visit.eval_shape(jnp.int32(0))

        def stored(at: Array, values: Array) -> Array:
            return lax.dynamic_update_index_in_dim(values, visit(jnp.int32(at)), at, 0)

        blank = jnp.full((self._blocks, *one.shape), jnp.nan, one.dtype)
        values = lax.fori_loop(0, self._used_blocks, stored, blank)
        return values.reshape(-1, *values.shape[2:])

    def median(self, function: Callable[..., Array], *args: Any) -> Array:
        values = self.map(function, *args)
        return jnp.nanmedian(values) if values.size <= 1024 else median_by_counting(values)

    def loop(self, running: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        return lax.while_loop(running, step, state)

    @property
    def length(self) -> Array:
        return jnp.asarray(len(self.data.y) if self.count is None else self.count, jnp.int32)

    def take(self, indices: Array) -> Block:
        chosen = jax.tree.map(lambda leaf: leaf[indices], self.data, is_leaf=is_borrowed)
        return _weighted(chosen, jnp.ones(len(indices), bool))

    def block(self, index: Any) -> Block:
        capacity, size = len(self.data.y), self.size
        # The last block steps back to stay within the arrays, and skips the rows that it repeats.
        start = jnp.minimum(index * size, capacity - size)
        positions = start + jnp.arange(size)
        live = positions >= index * size if capacity % size else np.ones(size, bool)
        if self.count is not None:
            live = (positions < self.count) & live
        return _weighted(sliced(self.data, start, size), live)

    @property
    def _blocks(self) -> int:
        return -(-len(self.data.y) // self.size)

    @property
    def _used_blocks(self) -> Any:
        return self._blocks if self.count is None else -(-self.count // self.size)


def median_by_counting(values: Array) -> Array:
    """Of values that are not negative, NaN aside. XLA sorts slowly, and never across devices."""
    bits = lax.bitcast_convert_type(values.ravel(), f"int{8 * values.dtype.itemsize}")
    present = ~jnp.isnan(values.ravel())
    count, top = jnp.sum(present), 8 * values.dtype.itemsize - 2

    def with_bit(index: Array, found: Array) -> Array:
        trial = found | (1 << (top - index).astype(bits.dtype))
        return jnp.where(jnp.sum(present & (bits < trial)) <= (count - 1) // 2, trial, found)

    lower = lax.fori_loop(0, top + 1, with_bit, jnp.zeros((), bits.dtype))
    above = jnp.min(jnp.where(present & (bits > lower), bits, jnp.iinfo(bits.dtype).max))
    upper = jnp.where(jnp.sum(present & (bits <= lower)) > count // 2, lower, above)
    # Read back from the values, so that the result can be differentiated.
    low, high = (jnp.mean(values.ravel(), where=bits == middle) for middle in (lower, upper))
    return (low + high) / 2


def _weighted(block: Block, live: Any) -> Block:
    if block.weight is None:
        return block._replace(weight=jnp.asarray(live, block.y.dtype))
    return block._replace(weight=jnp.where(per_row(live, block.weight), block.weight, 0))

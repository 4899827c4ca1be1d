"""The Gram matrix of a block's columns, where a large fit spends most of its time."""

import enum
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.linalg.dense import matmul


class Sums(enum.Enum):
    """How well the compiler sums products. Matrix products suit only wide blocks."""

    UNKNOWN = enum.auto()
    SINGLE = enum.auto()  # it vectorises one sum at a time
    FUSED = enum.auto()  # it vectorises many in one loop, with the model's evaluation inside


sums = jax.make_user_context(Sums.UNKNOWN)
_WIDEST_FUSED = 12
_WIDEST_SINGLE = 16
_WIDEST_IN_REGISTERS = 64
# From this many columns on, skipping the mirrored tiles pays for the extra calls.
_NARROWEST_TILED = 128


def gram(columns: Array) -> Array:
    """`columns @ columns.T`, of which only the upper triangle is meaningful."""
    count = len(columns)
    if is_fused(count):
        return _fused(list(columns))
    if sums.value is Sums.FUSED and count <= _WIDEST_IN_REGISTERS and columns.shape[1] >= 128:
        return _in_registers(columns)
    if count >= _NARROWEST_TILED:
        return _tiled(columns)
    # Without the barrier XLA evaluates the columns once for each side of the product.
    columns = lax.optimization_barrier(columns)
    if sums.value is not Sums.UNKNOWN and count <= _WIDEST_SINGLE:
        if spare := -columns.shape[1] % 32:  # rows beyond whole vectors are added one by one
            columns = lax.optimization_barrier(jnp.pad(columns, ((0, 0), (0, spare))))
        return jnp.sum(columns[:, None] * columns, axis=-1)
    return matmul(columns, columns.T)


def is_fused(count: int) -> bool:
    """Whether the sums for so many columns share one loop with whatever computes the columns."""
    return sums.value is Sums.FUSED and count <= _WIDEST_FUSED


def totals(terms: list[Array], axes: Sequence[int] = (0,)) -> list[Array]:
    """The sum of each, where all have one shape."""
    if sums.value is not Sums.FUSED:
        return list(jnp.stack(terms).sum([axis + 1 for axis in axes]))
    zeros = [np.zeros((), term.dtype) for term in terms]
    return lax.reduce(terms, zeros, lambda a, b: list(map(lax.add, a, b)), axes)


def _fused(columns: list[Array]) -> Array:
    upper = np.triu_indices(len(columns))
    products = totals([lax.mul(columns[a], columns[b]) for a, b in zip(*upper, strict=True)])
    places = np.zeros((len(columns), len(columns)), np.int32)
    places[upper] = np.arange(len(products))
    return jnp.stack(products)[places]


def _in_registers(columns: Array, side: int = 4) -> Array:
    """A tile's sums share one loop, which then loads each column once for `side` products."""
    count, rows = columns.shape
    padded = lax.optimization_barrier(jnp.pad(columns, ((0, -count % side), (0, 0))))
    groups, panels = padded.reshape(-1, side, rows), []
    for at in range(0, len(groups), step := -(-len(groups) // 3)):
        left, right = groups[at : at + step, None], groups[None, at:]
        tile = totals([left[:, :, a] * right[:, :, b] for a, b in np.ndindex(side, side)], [2])
        panel = jnp.stack(tile).reshape(side, side, len(left), -1).transpose(2, 0, 3, 1)
        panels.append(jnp.pad(panel.reshape(side * len(left), -1), ((0, 0), (side * at, 0))))
    return jnp.concatenate(panels)[:count, :count]


def _tiled(columns: Array) -> Array:
    width = -(-len(columns) // 4)
    parts = [
        lax.optimization_barrier(columns[at : at + width]) for at in range(0, 4 * width, width)
    ]
    tiles = [
        [
            matmul(a, b.T) if column >= row else jnp.zeros((len(a), len(b)), a.dtype)
            for column, b in enumerate(parts)
        ]
        for row, a in enumerate(parts)
    ]
    return jnp.block(tiles)

"""Handing a NumPy array to compiled code without copying it.

XLA shares host memory only from a 64-byte boundary, where NumPy's arrays seldom start, and a copy
of a large array costs more than fitting it. So the buffer is viewed from the boundary before it,
and the rows are found at an offset.
"""

import dataclasses
import math
import mmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ALIGNMENT = 64
_WORTH_ALIGNING = 1 << 15


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Borrowed:
    flat: Any
    offset: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, start: Any, count: int) -> Array:
        width = math.prod(self.shape[1:])
        begin = self.offset + jnp.asarray(start, self.offset.dtype) * width
        values = lax.dynamic_slice_in_dim(
            self.flat, begin, count * width, allow_negative_indices=False
        )
        return values.reshape(count, *self.shape[1:])

    def __getitem__(self, indices: Array) -> Array:
        return jax.vmap(lambda index: self.rows(index, 1)[0])(indices)


def sliced(tree: Any, start: Any, count: int) -> Any:
    """These rows of every array in the tree, borrowed or not."""

    def rows(leaf: Any) -> Array:
        if isinstance(leaf, Borrowed):
            return leaf.rows(start, count)
        return leaf if len(leaf) == count else lax.dynamic_slice_in_dim(leaf, start, count)

    return jax.tree.map(rows, tree, is_leaf=is_borrowed)


def is_borrowed(node: Any) -> bool:
    return isinstance(node, Borrowed)


def borrow(array: np.ndarray, capacity: int, block: int) -> Borrowed | np.ndarray:
    """`array` as `capacity` rows, copied only if it has fewer, is small or is oddly laid out."""
    if array[:1].nbytes * capacity < _WORTH_ALIGNING:
        return padded(array, capacity, block)
    count, slack = len(array), _ALIGNMENT // array.itemsize
    if count != capacity or not _can_borrow(array):
        array = padded(array, capacity, block)
    offset = array.ctypes.data % _ALIGNMENT // array.itemsize
    strided, step = np.lib.stride_tricks.as_strided, array.itemsize
    boundary = strided(array.reshape(-1), (offset + 1,), (-step,))[offset:]
    flat = strided(boundary, (array.size + slack,), (step,), writeable=False)
    return Borrowed(flat, np.asarray(offset, int), array.shape)


def padded(array: np.ndarray, capacity: int, block: int) -> np.ndarray:
    """A copy that XLA can share. The rows that fill out its last block repeat earlier ones."""
    count, shape = len(array), (capacity, *array.shape[1:])
    size = array.nbytes // count * capacity
    spare = np.empty(size + 2 * _ALIGNMENT, np.uint8)  # with room for a borrowed view's overhang
    start = _ALIGNMENT if size < _WORTH_ALIGNING else -spare.ctypes.data % _ALIGNMENT
    copy = np.ndarray(shape, array.dtype, spare, start)
    if array.ndim == 2 and array.shape[1] <= 5 and count > 512 and not array.flags.c_contiguous:
        for at in range(array.shape[1]):  # NumPy is slow along short rows
            copy[:count, at] = array[:, at]
    else:
        copy[:count] = array
    if filler := -count % block:
        copy[count : count + filler] = copy[: filler if filler <= count else 1]
    return copy


def _can_borrow(array: np.ndarray) -> bool:
    """The view overhangs both ends. It is never read there, and must stay on the array's pages."""
    last_byte = array.ctypes.data + array.nbytes - 1
    overhang_fits = last_byte % mmap.PAGESIZE < mmap.PAGESIZE - _ALIGNMENT
    return array.flags.c_contiguous and array.flags.aligned and overhang_fits

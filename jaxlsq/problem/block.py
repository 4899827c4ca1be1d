"""A block of rows, and the screening that makes it safe to compute on."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_leaves


class Block(NamedTuple):
    x: Any  # a pytree of arrays with rows on their first axis
    y: Any  # real, (rows,) or (rows, outputs)
    weight: Any  # multiplies the residuals; zero leaves a row out; None stands for ones
    spread: Any = None  # the standard deviations of x, shaped like it


def namespace(*trees: Any) -> Any:
    """NumPy for data on the host, where it needs no compiling; jax.numpy otherwise."""
    for leaf in tree_leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
            return jnp
    return np


def any_in_row(flags: Any) -> Any:
    if flags.ndim == 1:
        return flags
    if isinstance(flags, np.ndarray) and not flags.any():  # NumPy is slow along short rows
        return np.zeros(len(flags), bool)
    return flags.reshape(len(flags), -1).any(axis=1)


def per_row(values: Any, like: Any) -> Any:
    """`values`, one a row, shaped to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def missing_rows(block: Block) -> Any:
    xp = namespace(block)
    flags = (any_in_row(xp.isnan(leaf)) for leaf in jax.tree.leaves(block))
    return functools.reduce(operator.or_, flags)


def screened(block: Block, missing: Any, keep_x: bool) -> Block:
    """Give missing rows no weight, and a sound row's values so that no NaN is ever computed."""
    xp = namespace(block)
    weight = xp.ones(len(block.y), block.y.dtype) if block.weight is None else block.weight
    unused = missing | ~any_in_row(weight != 0)
    donor, rows = unused.argmin(), unused.nonzero()[0] if xp is np else None

    def patched(leaf: Any) -> Any:
        sound = xp.where(xp.isfinite(leaf[donor]), leaf[donor], 0)
        if xp is jnp:
            return jnp.where(per_row(unused, leaf), sound, leaf)
        copy = np.array(leaf)
        copy[rows] = sound
        return copy

    x = block.x if keep_x else jax.tree.map(patched, block.x)
    weight = xp.where(per_row(unused, weight), 0, weight)
    return Block(x, patched(block.y), weight, jax.tree.map(patched, block.spread))


def as_real(values: Any) -> Any:
    """Rows of any shape and type as (rows,) or (rows, outputs), with complex numbers as pairs."""
    if values.dtype.kind == "c":
        if isinstance(values, np.ndarray):
            values = values[..., None].view(values.real.dtype)
        else:
            values = jnp.stack([values.real, values.imag], axis=-1)
    if values.ndim == 1:
        return values
    return values.reshape(len(values), -1) if values.size > len(values) else values.reshape(-1)


def from_real(values: Any, shape: tuple[int, ...], is_complex: bool) -> Any:
    """The inverse of `as_real`, given the shape of one row."""
    if not is_complex:
        return values.reshape(len(values), *shape)
    pairs = values.reshape(len(values), *shape, 2)
    return pairs[..., 0] + 1j * pairs[..., 1]

"""A block of rows, and the screening that makes it safe to compute on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Block(NamedTuple):
    x: Any  # a pytree of arrays with rows on their first axis
    y: Any  # real, (rows,) or (rows, outputs)
    weight: Any  # multiplies the residuals; zero leaves a row out; None stands for ones
    spread: Any = None  # the standard deviations of x, shaped like it


def namespace(*trees: Any) -> Any:
    """NumPy for data on the host, where it needs no compiling; jax.numpy otherwise."""
    on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))
    return jnp if on_device else np


def any_in_row(flags: Any) -> Any:
    return flags.reshape(len(flags), -1).any(axis=1)


def per_row(values: Any, like: Any) -> Any:
    """`values`, one a row, shaped to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def missing_rows(block: Block) -> Any:
    xp = namespace(block)
    return sum(any_in_row(xp.isnan(leaf)) for leaf in jax.tree.leaves(block)) > 0


def screened(block: Block, keep_x: bool) -> Block:
    """Give rows with NaN no weight, and a sound row's values so that no NaN is ever computed."""
    xp = namespace(block)
    weight = xp.ones(len(block.y), block.y.dtype) if block.weight is None else block.weight
    unused = missing_rows(block) | ~any_in_row(weight != 0)
    donor = xp.argmin(unused)

    def patched(leaf: Any) -> Any:
        return xp.where(per_row(unused, leaf), xp.nan_to_num(leaf[donor]), leaf)

    x = block.x if keep_x else jax.tree.map(patched, block.x)
    weight = xp.where(per_row(unused, weight), 0, weight)
    return Block(x, patched(block.y), weight, jax.tree.map(patched, block.spread))


def as_real(values: Any) -> Any:
    """Rows of any shape and type as (rows,) or (rows, outputs), with complex numbers as pairs."""
    if values.dtype.kind == "c":
        values = namespace(values).stack([values.real, values.imag], axis=-1)
    return values.reshape(len(values), -1) if values.size > len(values) else values.reshape(-1)


def from_real(values: Any, shape: tuple[int, ...], is_complex: bool) -> Any:
    """The inverse of `as_real`, given the shape of one row."""
    if not is_complex:
        return values.reshape(len(values), *shape)
    pairs = values.reshape(len(values), *shape, 2)
    return pairs[..., 0] + 1j * pairs[..., 1]

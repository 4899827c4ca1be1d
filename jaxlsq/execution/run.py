"""Running a program on rows: compiled whole where they are resident, step by step otherwise."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.precision import is_traced


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Packing:
    tree: Any
    parts: tuple[tuple[int, int, tuple[int, ...], np.dtype], ...]


def run(program: Callable[..., Any], rows: Any, *args: Any, one_core: bool = False) -> Any:
    """`program(rows, *args)`, as NumPy values unless the call is being traced."""
    if isinstance(rows, Chunked):
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], program(rows, *args))
    if is_traced():
        return _plain(program, rows, *args)
    packed, packing = compiled(_packed, one_core)(program, rows, *args)
    values = np.asarray(packed)
    return packing.tree.unflatten(
        values[at:end].reshape(shape).astype(dtype, copy=False) if shape else dtype.type(values[at])
        for at, end, shape, dtype in packing.parts
    )


@functools.partial(jax.jit, static_argnums=0)
def _plain(program: Callable[..., Any], *args: Any) -> Any:
    return program(*args)


def _packed(program: Callable[..., Any], *args: Any) -> tuple[jax.Array, _Packing]:
    """One output buffer: fetching each of many costs as much as a small fit."""
    leaves, tree = jax.tree.flatten(program(*args))
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    ends = np.cumsum([leaf.size for leaf in leaves]).tolist()
    parts = tuple(
        (end - leaf.size, end, leaf.shape, np.dtype(leaf.dtype))
        for leaf, end in zip(leaves, ends, strict=True)
    )
    return jnp.concatenate([leaf.astype(float).ravel() for leaf in leaves]), _Packing(tree, parts)

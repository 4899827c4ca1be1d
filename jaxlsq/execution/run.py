"""Running a program on rows: compiled whole where they are resident, step by step otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.packed import Packed
from jaxlsq.execution.precision import is_traced


def run(program: Callable[..., Any], rows: Any, *args: Any) -> Any:
    """`program(rows, *args)`, as NumPy values unless the call is being traced."""
    if isinstance(rows, Chunked):
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], program(rows, *args))
    if is_traced():
        return _plain(program, rows, *args)
    return compiled(_packed)(program, rows, *args).fetched().unpacked()


@functools.partial(jax.jit, static_argnums=0)
def _plain(program: Callable[..., Any], *args: Any) -> Any:
    return program(*args)


def _packed(program: Callable[..., Any], *args: Any) -> Packed:
    return Packed.of(program(*args))

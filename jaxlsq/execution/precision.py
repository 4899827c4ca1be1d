"""Choosing the precision of a call without touching the caller's JAX settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxlsq.errors import InputError

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_traced() -> bool:
    """Whether a `jit`, `grad` or `vmap` encloses this call, whatever its arguments are."""
    return get_opaque_trace_state() != _UNTRACED


@contextlib.contextmanager
def working_precision(dtype: Any = None) -> Iterator[np.dtype]:
    """Float64 unless asked otherwise; under a transformation, the caller's own precision."""
    if dtype is not None and dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f'dtype must be "float32" or "float64", not {dtype!r}.')
    if is_traced():
        # Changing the x64 flag inside a transformation breaks it.
        yield np.dtype(jax.dtypes.canonicalize_dtype(dtype or float))
        return
    chosen = np.dtype(dtype or np.float64)
    with scope(chosen):
        yield chosen


def scope(dtype: np.dtype) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(dtype.itemsize == 8)

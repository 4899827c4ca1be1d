"""Choosing the precision and devices of a call without touching the caller's JAX settings."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxlib import xla_client

from jaxlsq.errors import InputError

_devices = contextvars.ContextVar[tuple[Any, ...]]("devices", default=())
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_traced() -> bool:
    """Whether a `jit`, `grad` or `vmap` encloses this call, whatever its arguments are."""
    return get_opaque_trace_state() != _UNTRACED


@contextlib.contextmanager
def working_precision(dtype: Any = None, device: Any = None) -> Iterator[np.dtype]:
    """Float64 unless asked otherwise; under a transformation, the caller's own precision."""
    if dtype is not None and dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f'dtype must be "float32" or "float64", not {dtype!r}.')
    if is_traced():
        if device is not None:
            raise InputError("Under jit, vmap or grad, JAX places the work itself. Drop device=.")
        # Changing the x64 flag inside a transformation breaks it.
        yield np.dtype(jax.dtypes.canonicalize_dtype(dtype or float))
        return
    chosen = np.dtype(dtype or np.float64)
    if device is None:
        default = jax.config.jax_default_device or _unqueued_cpu()  # type: ignore[attr-defined]
        with jax.enable_x64(chosen.itemsize == 8), jax.default_device(default):
            yield chosen
        return
    devices = _found(device)
    token = _devices.set(devices)
    try:
        with scope(chosen, devices[0] if len(devices) == 1 else None):
            yield chosen
    finally:
        _devices.reset(token)


def chosen_devices() -> tuple[Any, ...]:
    """Those that the caller named; none, if that was left to JAX."""
    return _devices.get()


@contextlib.contextmanager
def scope(dtype: np.dtype, device: Any) -> Iterator[None]:
    with jax.enable_x64(dtype.itemsize == 8):
        if device is None:
            yield
        else:
            with jax.default_device(device):
                yield


@functools.cache
def _unqueued_cpu() -> Any:
    """A twin of JAX's CPU, where that is the default, which runs programs in the calling thread.

    JAX's own hands each program to another thread, which takes as long as a small fit.
    """
    if jax.default_backend() != "cpu" or jax.process_count() > 1:
        return None
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


def as_the_caller() -> Any:
    """A context for running the caller's own code, whose arrays must be on JAX's own devices."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.default_device(None if default is _unqueued_cpu() else default)


def _found(device: Any) -> tuple[Any, ...]:
    if not isinstance(device, str):
        return tuple(np.ravel(getattr(device, "devices", device)))
    try:
        return (jax.local_devices(backend=device)[0],)
    except RuntimeError:
        present = ", ".join(sorted({"cpu", jax.default_backend()}))
        raise InputError(f"There is no device {device!r}. JAX has: {present}.") from None

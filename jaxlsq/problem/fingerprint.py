"""A key for everything that a function can read, so that a stale trace is never reused."""

import builtins
import dis
import functools
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

_LIBRARIES = {"jax", "jaxlib", "numpy", "scipy", "math", "cmath", "optax", "jaxlsq", "_operator"}
_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "complex", "dict", "divmod", "enumerate", "float", "int"),
    *("isinstance", "len", "list", "map", "max", "min", "pow", "range", "reversed", "round"),
    *("slice", "sorted", "str", "sum", "tuple", "zip", "ValueError", "TypeError"),
}
_PLAIN = {type(None), bool, int, str, bytes, range, type(...)}
_JITTED = type(jax.jit(abs))
# Past this size, comparing an array costs more than tracing again.
_LARGEST_ARRAY = 1 << 22


class _UnknownError(Exception):
    """The function reads something whose changes cannot be seen from here."""


class ByValue:
    """Marks a class whose instances are wholly described by their attributes."""


class Identity:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.target is self.target


def fingerprint(value: Any) -> Hashable | None:
    """Equal keys mean equal behaviour. None where that cannot be promised."""
    try:
        return (_key(value, {}),)
    except _UnknownError:
        return None


def _key(value: Any, seen: dict[int, int]) -> Hashable:
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is types.ModuleType and value.__name__.partition(".")[0] in _LIBRARIES:
        return value
    if isinstance(value, float | complex | np.generic | np.dtype):
        return kind, repr(value), str(complex(value)) if isinstance(value, np.inexact) else None
    if kind is np.ndarray and value.nbytes <= _LARGEST_ARRAY and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, jax.core.Tracer):
        raise _UnknownError
    if kind is _JITTED or isinstance(value, jax.Array):
        return Identity(value)
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    kind, parts = _parts(value)
    return kind, *[_key(part, seen) for part in parts]


def _parts(value: Any) -> tuple[Any, Any]:
    """What kind of container this is, and what it holds."""
    kind = type(value)
    if kind is types.FunctionType:
        return value.__code__, _function_parts(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and _from_library(kind)):
        return kind, value
    if kind is dict:
        return kind, [*value, *value.values()]
    if kind is functools.partial:
        return kind, (value.func, value.args, value.keywords)
    if isinstance(value, ByValue | jax.custom_jvp | jax.custom_vjp):
        return kind, vars(value).values()
    stateless = isinstance(value, type | np.ufunc | jax.numpy.ufunc | types.BuiltinFunctionType)
    if stateless and (_from_library(value) or _from_library(kind)):
        return Identity(value), ()
    raise _UnknownError


def _function_parts(function: types.FunctionType) -> list[Any]:
    try:
        parts = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not assigned yet
        raise _UnknownError from None
    scope = function.__globals__
    if scope.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return parts
    parts += [function.__defaults__, function.__kwdefaults__, function.__dict__ or None]
    for name in _global_names(function.__code__):
        if name in scope:
            parts.append(scope[name])
        elif name not in _PURE_BUILTINS or not hasattr(builtins, name):
            raise _UnknownError
    return parts


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    names = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.append("__import__")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _global_names(constant)
    return tuple(dict.fromkeys(names))


def _from_library(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] in _LIBRARIES

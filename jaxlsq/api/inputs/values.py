"""`start`, `fixed` and `bounds`: checked, and laid out as the vectors that solvers use."""

import difflib
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_array
from jaxlsq.errors import InputError
from jaxlsq.problem.block import namespace
from jaxlsq.problem.parameters import Layout

_SCALARS = (float, int, np.float64)


class Given:
    """What the caller said about the parameters, before the model has named them."""

    def __init__(self, start: Any = None, fixed: Any = None, bounds: Any = None) -> None:
        for name, value in (("fixed", fixed), ("bounds", bounds)):
            if value is not None and not isinstance(value, Mapping):
                example = '{"c": 0.0}' if name == "fixed" else '{"k": (0, None)}'
                raise InputError(f"{name} must be a dict by parameter name, as in {example}.")
        self.bounds = dict(bounds or {})
        self.fixed = {
            name: _value(value, f"fixed[{name!r}]") for name, value in (fixed or {}).items()
        }
        self.sequence: list[Any] = []
        self.start: dict[str, Any] = {}
        if isinstance(start, Mapping):
            self.start = {name: _value(value, f"start[{name!r}]") for name, value in start.items()}
        elif start is not None:
            values: Any = start if isinstance(start, list | tuple) else as_array(start, "start")
            values = values if not hasattr(values, "ndim") or values.ndim else values[None]
            self.sequence = [_value(value, "start") for value in values]
        self.positional = len(self.sequence)
        self.named = frozenset([*self.start, *self.fixed, *self.bounds])

    @property
    def signature(self) -> Hashable:
        """Everything here that shapes the model's parameters."""
        values = [*self.sequence, *self.start.values(), *self.fixed.values()]
        shapes = tuple(None if type(value) in _SCALARS else _structure(value) for value in values)
        return tuple(self.start), tuple(self.fixed), tuple(self.bounds), shapes

    def start_by_name(self, names: tuple[str, ...]) -> dict[str, Any]:
        if not self.sequence:
            return self.start
        if len(self.sequence) == len(names) - len(self.fixed):
            names = tuple(name for name in names if name not in self.fixed)
        if len(self.sequence) != len(names):
            raise InputError(
                f"start has {len(self.sequence)} values but the model has {len(names)} parameters "
                f"({', '.join(names)}). Use a dict to give only some, or to give an array."
            )
        return dict(zip(names, self.sequence, strict=True))


def check_names(given: Given, names: tuple[str, ...]) -> None:
    for argument in ("start", "fixed", "bounds"):
        for name in getattr(given, argument):
            if name not in names:
                raise InputError(
                    f"{argument} names {name!r}, which is not a parameter of the model. "
                    f"{choices(name, names)}"
                )


def choices(wrong: Any, right: Iterable[str]) -> str:
    right = list(right)
    close = difflib.get_close_matches(str(wrong), right, 1)
    listed = f"Choose from: {', '.join(right[:40])}."
    return f"Did you mean {close[0]!r}? {listed}" if close else listed


def start_vector(given: Given, layout: Layout, dtype: np.dtype) -> tuple[Any, tuple[int, ...]]:
    """The start, with zeros for the entries that have none, and which entries those are."""
    start, size = given.start_by_name(layout.names), len(layout.free)
    if not start:
        return np.zeros(size, dtype), tuple(range(size))
    vector = _vector(start, layout, layout.free_names, "start", dtype, 0.0)
    absent = [leaf for leaf in layout.free_leaves if layout.owners[leaf] not in start]
    if isinstance(vector, np.ndarray) and not math.isfinite(vector.sum()):
        label = layout.labels[layout.free[np.argmin(np.isfinite(vector))]]
        raise InputError(f"start for {label} is not finite. Leave it out to have one found.")
    return vector, tuple(np.flatnonzero(layout.mask(absent)).tolist()) if absent else ()


def fixed_vector(given: Given, layout: Layout, dtype: np.dtype) -> Any:
    if not given.fixed:
        return None
    names = [name for name in layout.names if name in given.fixed]
    vector = _vector(given.fixed, layout, names, "fixed", dtype, 0.0)
    if isinstance(vector, np.ndarray) and not np.isfinite(vector).all():
        raise InputError("fixed holds a value that is not finite.")
    return vector


def bounds_matrix(given: Given, layout: Layout, start: Any, absent: tuple[int, ...]) -> Any:
    """Lower bounds above upper ones, checked against each other and the start."""
    if not given.bounds:
        return None
    for name, pair in given.bounds.items():
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(
                f"bounds[{name!r}] must be (lower, upper), with None for an open side."
            )
    sides = []
    for side, open_end in enumerate((-np.inf, np.inf)):
        ends = {
            n: _value(p[side], "bounds") for n, p in given.bounds.items() if p[side] is not None
        }
        sides.append(_vector(ends, layout, layout.free_names, "bounds", start.dtype, open_end))
    bounds = namespace(sides).stack(sides)
    if namespace(bounds, start) is not np:
        return bounds
    for entry in np.flatnonzero(~((bounds[0] <= start) & (start <= bounds[1]))):
        label, (lower, upper) = layout.labels[layout.free[entry]], bounds[:, entry]
        if not lower <= upper:
            raise InputError(
                f"The bounds of {label} are crossed: the lower, {lower:g}, is not below the upper, "
                f"{upper:g}."
            )
        if entry not in absent:
            raise InputError(
                f"The start of {label}, {start[entry]:g}, is outside its bounds [{lower:g}, "
                f"{upper:g}]. Move it inside, or leave it out to have one found."
            )
    return bounds


def _vector(
    values: Mapping[str, Any],
    layout: Layout,
    names: Any,
    role: str,
    dtype: np.dtype,
    default: float,
) -> Any:
    chosen = [values.get(name, default) for name in names]
    if layout.all_scalar and all(type(value) in _SCALARS for value in chosen):
        return np.array(chosen, dtype)
    xp, parts = namespace(chosen), []
    for name, value in zip(names, chosen, strict=True):
        size = sum(
            math.prod(s)
            for s, owner in zip(layout.shapes, layout.owners, strict=True)
            if owner == name
        )
        flat = xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(value)])
        if flat.size not in (1, size):
            raise InputError(f"{role}[{name!r}] has {flat.size} values but {name} has {size}.")
        parts.append(xp.broadcast_to(flat, (size,)))
    return xp.concatenate(parts).astype(dtype)


def _value(value: Any, name: str) -> Any:
    """A number, an array or a pytree of them. A list of numbers is an array."""
    if type(value) in _SCALARS:
        return value
    if value is None:
        raise InputError(f"{name} holds None. Give a number, or use a dict and leave it out.")

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(n) or is_numbers(n) for n in node)

    def converted(leaf: Any) -> Any:
        array = as_array(leaf, name)
        if array.dtype.kind == "c":
            raise InputError(
                f"{name} is complex. Parameters are real: fit its two parts, a + 1j*b."
            )
        return array

    return jax.tree.map(converted, value, is_leaf=is_numbers)


def _structure(value: Any) -> Hashable:
    leaves, tree = jax.tree.flatten(value)
    return tree, tuple(leaf.shape for leaf in leaves)

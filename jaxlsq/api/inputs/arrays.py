"""Turning what users pass as data into arrays, without copying what is already one."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.execution.sharded import by_rows


@jax.tree_util.register_pytree_node_class
class Columns(dict[str, Any]):
    """A table as a model sees it: `x["area"]` or `x.area`. It keeps its order through JAX."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"x has no numeric column {name!r}; it has {', '.join(self)}")
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise InputError(f"x has no numeric column {name!r}; it has {', '.join(self)}.")

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Any]) -> "Columns":
        return cls(zip(names, values, strict=True))


def as_array(value: Any, name: str) -> Any:
    """A numeric array. Only tracers and arrays on an accelerator stay JAX arrays."""
    if type(value) is np.ndarray and value.dtype.kind in "fiubc":
        return value
    if isinstance(value, jax.Array):
        return np.asarray(value) if _on_host(value) else by_rows(value)
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), np.nan, as_array(value.data, name))
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = np.asarray(
                value.to_numpy(float, na_value=np.nan) if hasattr(value, "iloc") else array, float
            )
    except jax.errors.TracerArrayConversionError:
        return jax.numpy.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers, in rows of one length: {error}") from None
    if array.dtype.kind in "mM":
        raise InputError(
            f"{name} holds dates or durations. Convert them to numbers in a unit of your choice, "
            'as in (t - t[0]) / np.timedelta64(1, "D").'
        )
    if array.dtype.kind not in "fiubc" and not jax.numpy.issubdtype(array.dtype, np.floating):
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    return array


def _on_host(array: jax.Array) -> bool:
    if isinstance(array, jax.core.Tracer):
        return False
    return [device.platform for device in array.devices()] == ["cpu"]


def as_predictors(x: Any) -> tuple[Any, dict[str, str]]:
    """x as an array, a tuple of arrays or `Columns`, and why any column was left out."""
    names = _column_names(x)
    if names is not None:
        if _is_small_frame_of_floats(x):  # pandas takes longer to hand out columns than to fit them
            return Columns(zip(map(str, x.columns.tolist()), x.to_numpy().T, strict=True)), {}
        columns, skipped = Columns(), {}
        for name in names:
            try:
                columns[str(name)] = as_array(x[name], f"Column {name!r}")
            except InputError as error:
                skipped[str(name)] = str(error)
        return columns, skipped
    if isinstance(x, tuple) and x and all(np.ndim(part) for part in x):
        return tuple(as_array(part, f"x[{at}]") for at, part in enumerate(x)), {}
    return (None if x is None else as_array(x, "x")), {}


def leaf_names(x: Any) -> list[str]:
    if isinstance(x, Columns):
        return [f"x[{name!r}]" for name in x]
    return [f"x[{at}]" for at in range(len(x))] if isinstance(x, tuple) else ["x"] * (x is not None)


def _column_names(x: Any) -> Iterable[Any] | None:
    if type(x) is np.ndarray and x.dtype.names is None:
        return None
    if isinstance(x, Mapping):
        return x.keys()
    if isinstance(x, np.ndarray):
        return x.dtype.names
    return getattr(x, "column_names", getattr(x, "columns", None))


def _is_small_frame_of_floats(x: Any) -> bool:
    small = hasattr(x, "iloc") and x.size <= 1 << 18 and x.columns.is_unique
    return small and set(x.dtypes.tolist()) == {np.dtype(float)}


def floating(array: Any, dtype: np.dtype) -> Any:
    """In the working precision, so that integers cannot overflow in a model."""
    wanted = np.result_type(dtype, np.complex64) if array.dtype.kind == "c" else dtype
    return array if array.dtype == wanted else array.astype(wanted)

"""Columns of any kind of table, and the levels of a category."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxlsq.errors import InputError

_NUMERIC = ("floating", "integer", "mixed-integer-float", "decimal", "empty")


def column_names(table: Any) -> dict[str, Any]:
    """Each column's name as text, and its key."""
    if isinstance(table, Mapping):
        keys: Any = table.keys()
    elif isinstance(table, np.ndarray):
        keys = table.dtype.names
    else:
        keys = getattr(table, "column_names", getattr(table, "columns", None))
    if keys is None or not len(keys):
        raise InputError("A formula needs x to be a table: a data frame, or a dict of columns.")
    return {str(key): key for key in keys}


def read_columns(table: Any, wanted: Iterable[str]) -> tuple[dict[str, Any], int, bool]:
    """The columns, their length, and whether all were single values. Those are repeated."""
    keys, columns = column_names(table), {}
    for name in list(wanted) or list(keys)[:1]:
        if name not in keys:
            close = difflib.get_close_matches(name, keys, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"There is no column {name!r}.{hint} The table has: {', '.join(keys)}."
            )
        columns[name] = _column(table[keys[name]], name)
    lengths = {name: len(column) for name, column in columns.items() if np.ndim(column)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"The columns have different lengths: {listed}.")
    count = max(lengths.values(), default=1)
    for name in columns.keys() - lengths.keys():
        value = columns[name]
        traced = isinstance(value, jax.core.Tracer)
        columns[name] = value.repeat(count) if traced else pd.Series(np.full(count, value))
    return columns, count, not lengths


def _column(values: Any, name: str) -> Any:
    if hasattr(values, "to_pandas"):
        # The categories of polars are in order of arrival, which must not choose the first level.
        unordered = str(getattr(values, "dtype", "")).startswith("Categorical")
        values = (values.cast(str) if unordered else values).to_pandas()
    if isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer):
        values = np.asarray(values)
    if getattr(values, "ndim", 1) > 1:
        raise InputError(f"Column {name!r} has shape {values.shape}, not one value a row.")
    if (
        isinstance(values, jax.core.Tracer)
        or np.isscalar(values)
        or getattr(values, "ndim", 1) == 0
    ):
        return values
    series = pd.Series(values, copy=False).reset_index(drop=True)
    if series.dtype == object and pd.api.types.infer_dtype(series) in _NUMERIC:
        return pd.to_numeric(series).astype(float)
    return series


def holds_levels(values: Any, code: str) -> bool:
    """Text, categories and truth values do; numbers do not."""
    if values.dtype.kind in "mMc":
        raise InputError(
            f"{code} holds {values.dtype}. Convert it to real numbers, or write C({code}) to take "
            "each value as a level."
        )
    return values.dtype.kind not in "fiu"


def factorized(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Each row's place in the ordered list of levels, or -1 where it is missing; and that list."""
    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, levels = series.cat.codes.to_numpy(), series.cat.categories
    else:
        codes, levels = pd.factorize(series, sort=True)
    return codes, [plain_level(level) for level in levels]


def plain_level(level: Any) -> Any:
    level = level.item() if isinstance(level, np.generic | np.ndarray) else level
    return level if isinstance(level, str | int | float) else str(level)

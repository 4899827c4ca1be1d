"""Factors evaluated on a table, and the columns of the design that each one gives."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from jaxlsq.errors import InputError
from jaxlsq.models.formula.factors import Basis, Category, columns_in, evaluated, floats
from jaxlsq.models.formula.table import (
    factorized,
    holds_levels,
    plain_level,
    read_columns,
)
from jaxlsq.models.formula.terms import MOST_COLUMNS


class Factor(NamedTuple):
    values: Any  # numbers, or places in `levels`
    levels: list[Any] | None = None
    category: Category = Category(None)
    labels: list[str] | None = None  # of the columns of a basis
    spans_intercept: bool = False

    def choices(self, code: str, levels: Any, reduced: bool) -> list[tuple[str, list[Any]]]:
        """The label of each column that this factor gives, and how to build it."""
        if self.labels is not None:
            return [(f"{code}[{s}]", [code, at]) for at, s in enumerate(self.labels)][reduced:]
        if levels is None:
            return [(code, [code, None])]
        if len(levels) > MOST_COLUMNS:
            raise InputError(too_wide(f"{code}, with {len(levels)} levels,"))
        if len(levels) < 1 + reduced:
            raise InputError(
                f"{code} has {len(levels)} level(s) in the rows that can be fitted: {levels}. Drop "
                "it, or list those to come with C(column, levels=[...])."
            )
        contrasts = self.category.contrasts or TreatmentContrasts()
        if not isinstance(contrasts, Contrasts):
            raise InputError(f'{code} needs contrasts such as Treatment("level") or Sum.')
        try:
            matrix: Any = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
        except ValueError as error:
            raise InputError(f"{code} has the levels {levels}. {error}") from None
        form = contrasts.get_factor_format(levels, reduced_rank=reduced)
        labels = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        return [
            (form.format(name=code, field=label), [code, _entries(column)])
            for label, column in zip(labels, np.asarray(matrix).T, strict=True)
        ]

    def encoded(self, code: str, known: Any, strict: bool) -> Any:
        """Numbers as they are; levels as their places among the fitted ones, or NaN."""
        if self.levels is None or (self.levels == known and self.values.min(initial=0) >= 0):
            return self.values
        places = {level: at for at, level in enumerate(known)}
        lookup = np.array([places.get(level, np.nan) for level in self.levels] + [np.nan])
        if strict or self.category.levels is not None:
            unseen = [level for level in self.present() if level not in places]
            if unseen:
                raise InputError(
                    f"{code} has the level {unseen[0]!r}, which the fit has not seen. Its levels "
                    f"are: {', '.join(map(repr, known[:40]))}."
                )
        return lookup[self.values]

    def present(self, rows: Any = slice(None)) -> list[Any]:
        levels = self.levels or []
        seen = np.zeros(len(levels) + 1, bool)
        seen[self.values[rows]] = True
        return list(itertools.compress(levels, seen))


class Table:
    def __init__(self, x: Any, codes: list[str], state: Any, strict: bool) -> None:
        names = dict.fromkeys(name for code in codes for name in columns_in(code))
        self.columns, self.count, self.single = read_columns(x, names)
        self.state, self.strict = _from_plain(state) or {}, strict

    def factor(self, code: str, known: dict[str, Any] | None) -> Factor:
        """`known` says whether it is a category, where that is already settled."""
        value = evaluated(code, self.columns, self.state)
        if isinstance(value, Basis):
            values = self._checked(code, value.values)
            return Factor(values, labels=value.labels, spans_intercept=value.spans_intercept)
        category = value if isinstance(value, Category) else Category(value)
        values = category.values
        if getattr(values, "shape", None) != (self.count,):
            raise InputError(f"{code} must give one value for each row.")
        discrete = value is category or holds_levels(values, code)
        discrete = discrete if known is None else known[code] is not None
        if isinstance(values, jax.core.Tracer):
            if discrete:
                raise InputError(f"{code} is a category, so it cannot be a traced array.")
            return Factor(values)
        derived = not any(values is column for column in self.columns.values())
        if discrete:
            codes, levels = factorized(values)
            return Factor(
                np.where(self._gaps(code), -1, codes) if derived else codes, levels, category
            )
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiu" and not derived:
            return Factor(np.asarray(values))
        try:
            numbers = floats(value)
        except (TypeError, ValueError) as error:
            raise InputError(f"{code} must hold numbers: {error}.") from None
        return Factor(self._checked(code, numbers))

    def _gaps(self, code: str) -> np.ndarray:
        return np.any([pd.isna(self.columns[name]) for name in columns_in(code)], axis=0)

    def _checked(self, code: str, values: np.ndarray) -> np.ndarray:
        """Missing where its columns are, and in a fit only there."""
        gaps = self._gaps(code)
        undefined = np.isnan(values).reshape(self.count, -1).any(axis=1) & ~gaps
        if self.strict and undefined.any():
            raise InputError(
                f"{code} is undefined in {undefined.sum()} row(s), first in row "
                f"{undefined.argmax()} (counting from 0). Use NaN to leave a row out."
            )
        return np.where(gaps, np.nan, values.T).T if gaps.any() else values


def levels_in_use(factors: dict[str, Factor], y: Any) -> dict[str, Any]:
    """A level that only incomplete rows have would leave its parameter undetermined."""
    gaps = [f.values < 0 for f in factors.values() if f.levels is not None]
    rows: Any = slice(None)
    if gaps:
        numbers = [y, *(f.values for f in factors.values() if f.levels is None)]
        for values in numbers:
            if isinstance(values, np.ndarray) and values.shape[:1] == gaps[0].shape:
                gaps.append(pd.isna(values).any(axis=tuple(range(1, values.ndim))))
        missing = functools.reduce(operator.or_, gaps)
        rows = ~missing if missing.any() else rows

    def levels(factor: Factor) -> Any:
        if (listed := factor.category.levels) is None:
            return None if factor.levels is None else factor.present(rows)
        if not isinstance(listed, list):
            raise InputError('levels must be a list, as in C(size, levels=["small", "large"]).')
        return list(dict.fromkeys(map(plain_level, listed)))

    return {code: levels(factor) for code, factor in factors.items()}


def _entries(column: np.ndarray) -> list[list[Any]]:
    return [[at, float(column[at])] for at in np.flatnonzero(column).tolist()]


def too_wide(culprit: str) -> str:
    return (
        f"{culprit} takes the formula past {MOST_COLUMNS} parameters. If a column should be "
        "numeric, look for text among its values."
    )


def to_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {"items": [[key, to_plain(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, list):
        return list(map(to_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"])
    return {key: _from_plain(item) for key, item in value["items"]}

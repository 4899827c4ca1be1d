"""From a table and the roles of its columns to the arguments of a fit."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxlsq.api.storage.saved_values import is_formula
from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.table import Key, Table, resolve
from jaxlsq.models.base import Combined, Model
from jaxlsq.models.expression import Expression, parse

_BY_ROW = ("sigma", "weights", "x_sigma")


@dataclasses.dataclass(frozen=True)
class Dataset:
    x: Any
    y: np.ndarray | None  # None under a formula, which finds it in x
    noise: dict[str, Any]  # sigma, weights or x_sigma
    by: np.ndarray | None
    n_rows: int

    def take(self, rows: np.ndarray) -> "Dataset":
        def cut(column: Any) -> Any:
            return column[rows] if np.ndim(column) else column

        # Not tree.map over x, which would sort its columns.
        x = {n: c[rows] for n, c in self.x.items()} if isinstance(self.x, dict) else self.x[rows]
        y, noise, by = jax.tree.map(cut, (self.y, self.noise, self.by))
        return Dataset(x, y, noise, by, len(rows))


@dataclasses.dataclass(frozen=True)
class Roles:
    """Columns by name or by position from 1. The noise may be a float instead: one for all rows."""

    x: Sequence[Key] = ()
    y: Key | None = None
    sigma: Key | float | None = None
    weights: Key | float | None = None
    x_sigma: Key | float | None = None
    by: Key | None = None

    def settled(self, names: Sequence[str], model: Model, parameters: Collection[str]) -> "Roles":
        """By name, with the columns that the model implies. `parameters` are never columns."""
        roles: dict[str, Any] = {
            role: key if key is None or isinstance(key, float) else resolve(key, names)
            for role, key in vars(self).items()
            if role != "x"
        }
        x = [resolve(key, names) for key in self.x]
        if is_formula(model):
            if x or self.y is not None:
                raise InputError("A formula names its own columns. Leave out x and y.")
            return Roles(mentioned(str(model), names, roles.values()), **roles)
        listed = f"The columns are {', '.join(map(repr, names[:20]))}."
        spare = [name for name in names if name not in roles.values()]
        if self.y is None:
            if len(spare) != 2 or x:
                raise InputError(f"Say which column is y. {listed}")
            roles["y"] = spare.pop()
        used = [name for name in _names_in(model) if name in names and name not in parameters]
        if x and "x" in used and "x" not in x and len(x) == 1:
            used.remove("x")  # the expression's name for the one column chosen
        if roles["y"] in used:
            raise InputError(
                f"The model uses {roles['y']!r}, which is the column y. Write only the right-hand "
                "side; if it is a parameter, give it a start."
            )
        if x and (missing := [name for name in used if name not in x]):
            raise InputError(
                f"{missing[0]!r} in the model is a column, but not among x. Add it there; if it is "
                "a parameter, give it a start."
            )
        x = x or used or (spare if len(spare) == 1 else [])
        if not x:
            raise InputError(f"Say which columns are x. {listed}")
        return Roles(x, **roles)

    @property
    def columns(self) -> list[str]:
        """Those that settled roles read."""
        keys = [*self.x, self.y, self.sigma, self.weights, self.x_sigma, self.by]
        return list(dict.fromkeys(key for key in keys if isinstance(key, str)))

    def metadata(self, table: Table, read_options: Mapping[str, Any]) -> dict[str, Any]:
        """What `jaxlsq predict` needs to put a new file on the axes that were fitted."""
        dates = {
            n: str(read_options[n]) for n in ("date_unit", "date_origin") if read_options.get(n)
        }
        roles = {role: getattr(self, role) for role in ("y", "by", "sigma", "weights")}
        units = {name: table.units[name] for name in self.columns if name in table.units}
        return {"x": list(self.x), **roles, "units": units, "read": dates}

    def dataset(self, table: Table, model: Model, parameters: Collection[str] = ()) -> Dataset:
        noise: dict[str, Any] = {
            role: key if isinstance(key, float) else table.numbers(key)
            for role in _BY_ROW
            if (key := getattr(self, role)) is not None
        }
        x = _predictors(table, self.x, model)
        if "x_sigma" in noise and isinstance(x, dict):
            if len(x) > 1:
                raise InputError("x_sigma needs one column of x. For several, call jaxlsq.fit.")
            noise["x_sigma"] = dict.fromkeys(x, noise["x_sigma"])
        if isinstance(x, dict) and (is_formula(model) or _names_in(model)):
            # Shown the other columns' names, the model can tell a mistyped one from a parameter.
            others = [name for name in table.names if name not in [*self.columns, *parameters]]
            x |= dict.fromkeys(others, np.broadcast_to(np.nan, table.n_rows))
        y = None if self.y is None else table.numbers(self.y)
        return Dataset(
            x, y, noise, None if self.by is None else labels(table, self.by), table.n_rows
        )


def labels(table: Table, key: Key) -> np.ndarray:
    """The group of each row."""
    column = table[key]
    gaps = np.isnan(column) if column.dtype.kind == "f" else ~column.astype(bool)
    if gaps.any():
        raise InputError(
            f"{table.source}: row {gaps.argmax() + 1} of the data has no group in column "
            f"{table.resolve(key)!r}. Give every row one."
        )
    return column


def named_parameters(options: Mapping[str, Any]) -> set[str]:
    return {name for option in ("start", "fixed", "bounds") for name in options.get(option) or ()}


def _predictors(table: Table, keys: Sequence[Key], model: Model) -> Any:
    """One column is a bare array, unless the model calls it by name."""
    names = [table.resolve(key) for key in keys]
    if is_formula(model):
        return {name: table[name] for name in names}
    used = _names_in(model)
    if len(names) == 1 and (not used or ("x" in used and names[0] not in set(used) - {"x"})):
        return table.numbers(names[0])
    return {name: table.numbers(name) for name in names}


def _names_in(model: Model) -> tuple[str, ...]:
    if isinstance(model, Combined):
        return _names_in(model.left) + _names_in(model.right)
    return parse(model.text)[0] if isinstance(model, Expression) else ()


def mentioned(formula: str, names: Sequence[str], taken: Collection[Any]) -> list[str]:
    """A bad cell in a column that the formula does not use must not stop the fit."""

    def mentions(word: str) -> bool:
        return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", formula) is not None

    return [name for name in names if mentions(name) or (mentions(".") and name not in taken)]

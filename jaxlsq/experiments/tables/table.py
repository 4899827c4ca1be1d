"""The table that a reader returns, and how its columns are named."""

import difflib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.columns import Column

Key = str | int


class UnknownColumn(InputError, KeyError):
    """Also a KeyError, as a mapping's callers expect."""

    __str__ = BaseException.__str__


def _fold(name: str) -> str:
    # The micro sign and mu, or two spellings of an accent, look the same on a screen.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def resolve(key: Key, names: Sequence[str]) -> str:
    """The name that `key` stands for: a name, else a position counted from 1."""
    if isinstance(key, str):
        alike = [key] if key in names else [name for name in names if _fold(name) == _fold(key)]
        if len(alike) == 1:
            return alike[0]
    if str(key).isdecimal() and 1 <= int(key) <= len(names):
        return names[int(key) - 1]
    folded, wanted = {_fold(name): name for name in names}, _fold(str(key))
    near = [name for name in folded if name.startswith(wanted + " ")]
    near = near or difflib.get_close_matches(wanted, folded, n=1)
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    hint = f"Did you mean {folded[near[0]]!r}?" if near else "Give a name or a position from 1."
    raise UnknownColumn(
        f"there is no column {key!r}. {hint} The columns are {listed}; "
        "if their names are on another line, set header to it."
    )


def select(keys: Sequence[Key] | None, names: Sequence[str]) -> dict[str, int]:
    """The index of each chosen column, by name; all of them if `keys` is None."""
    if keys is None:
        return {name: index for index, name in enumerate(names)}
    return {name: names.index(name) for name in (resolve(key, names) for key in keys)}


def name_columns(cells: Sequence[str]) -> list[str]:
    """Distinct names: a blank one becomes its position, and a repeated one gains it."""
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in cells]
    names = [name or str(position) for position, name in enumerate(names, 1)]
    while len(set(names)) < len(names):
        names = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]
    return names


@dataclass(frozen=True, eq=False, repr=False)
class Table(Mapping[str, np.ndarray]):
    """Read-only columns by name: float64 with NaN for missing, or text with None for missing.

    A column that cannot be read raises `InputError` when it is used, not before.
    """

    _columns: Mapping[str, Column]
    names: Sequence[str]  # every column of the file, selected or not, which positions refer to
    units: Mapping[str, str]
    n_rows: int
    source: str = ""
    _reading: str = ""

    @property
    def description(self) -> str:
        """One line that says how the file was read."""
        return f"{self.source}: {self.n_rows} rows, {len(self.names)} columns; {self._reading}"

    def resolve(self, key: Key) -> str:
        """The name of a column given by name, or by position in the file counted from 1."""
        return resolve(key, self.names)

    def __getitem__(self, key: Key) -> np.ndarray:
        name = self.resolve(key)
        if name not in self._columns:
            raise UnknownColumn(f"column {name!r} was not read. Add it to columns.")
        column = self._columns[name]
        if column.problem:
            raise InputError(f"{self.source}: {column.problem}")
        column.values.flags.writeable = False
        return column.values

    def numbers(self, key: Key) -> np.ndarray:
        """The column, which must be numeric."""
        values = self[key]
        if reason := self._columns[self.resolve(key)].not_numeric:
            raise InputError(f"{self.source}: {reason}")
        return values

    def to_pandas(self) -> Any:
        """A copy as a `pandas.DataFrame`. This uses every column."""
        import pandas as pd

        return pd.DataFrame(dict(self))

    def __contains__(self, key: object) -> bool:
        return key in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<Table {self.description}>"


def join(chunks: Sequence[Table]) -> Table:
    """One table of all the rows, which keeps each column's first problem."""
    last, columns = chunks[-1], {}
    for name in last:
        parts = [chunk._columns[name] for chunk in chunks]
        problem = next((part.problem for part in parts if part.problem), "")
        values = np.concatenate([part.values for part in parts])
        columns[name] = Column(values, problem, parts[0].not_numeric)
    n_rows = sum(chunk.n_rows for chunk in chunks)
    return Table(columns, last.names, last.units, n_rows, last.source, last._reading)

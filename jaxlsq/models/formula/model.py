"""A formula as a model. A category travels as one column of codes, and its indicator columns are
built block by block inside the traced function, so the design matrix never exists."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.models.base import Binding, Context, Model
from jaxlsq.models.formula.encoding import Factor, Table, levels_in_use, to_plain, too_wide
from jaxlsq.models.formula.factors import code_of, columns_in
from jaxlsq.models.formula.table import column_names
from jaxlsq.models.formula.terms import MOST_COLUMNS, full_rank, parsed

INTERCEPT = "Intercept"
_ORDERED = ("levels", "columns")


@dataclasses.dataclass(frozen=True, eq=False)
class Formula(Model):
    """Everything but `text` is learnt from the first table, and is plain data."""

    text: str
    response: str | None = None
    levels: dict[str, Any] | None = None  # by factor; None for a numeric one
    state: Any = None  # of transforms such as center(x)
    # For each parameter, what multiplies it: pairs of a factor and None (all of it), a column of
    # its basis, or the [level, value] entries of a contrast.
    columns: dict[str, Any] | None = None

    def adapted(self, x: Any, y: Any) -> tuple[Model, Any, Any]:
        response, terms = self.response, None
        if self.levels is None:
            response, terms = parsed(self.text, tuple(column_names(x)))
            codes = dict.fromkeys(itertools.chain(*terms))
        else:
            codes = self.levels
        if response is not None and y is not None:
            raise InputError(
                f"The formula takes its response, {response}, from the table. Leave y out, or "
                'write only the right-hand side, as in "~ a + b".'
            )
        table = Table(x, [*codes, *filter(None, [response])], self.state, strict=True)
        factors = {code: table.factor(code, self.levels) for code in codes}
        if response is not None:
            y = table.factor(response, {response: None}).values
        model = self if terms is None else self._learnt(response, terms, factors, y, table)
        encoded = model._encoded(factors, table, strict=terms is None)
        return model, encoded, y[0] if table.single and response else y

    def encoded(self, x: Any) -> Any:
        levels = self._known_levels()
        table = Table(x, list(levels), self.state, strict=False)
        return self._encoded({code: table.factor(code, levels) for code in levels}, table, True)

    def plain_columns(self, x: Any) -> dict[str, Any] | None:
        """The table behind an encoded x, if each of its columns is a numeric factor by itself."""
        levels = self._known_levels()
        codes = {name: code_of(name) for code in levels for name in columns_in(code)}
        if not self.has_categories and all(code in levels for code in codes.values()):
            return {name: x[code] for name, code in codes.items()}
        return None

    def check_noisy(self, columns: Collection[str] | None) -> None:
        for code, levels in self._known_levels().items():
            noisy = [name for name in columns_in(code) if columns is None or name in columns]
            if (noisy or code in (columns or ())) and levels is not None:
                raise InputError(f"x_sigma must be a dict that leaves out the category {code}.")
            if noisy and code != code_of(noisy[0]):
                raise InputError(
                    f"A formula computes {code} before the fit, so it cannot move with the errors "
                    f"in {noisy[0]}. With x_sigma, write the model as an expression."
                )

    @property
    def has_categories(self) -> bool:
        return any(known is not None for known in self._known_levels().values())

    def bind(self, context: Context) -> Binding:
        levels, columns = self._known_levels(), self.columns or {}
        categories = [code for code in levels if levels[code] is not None]

        # The parameters of one product go as a vector, since compiling grows with each operation.
        products: dict[tuple[str, ...], list[str]] = {}
        for name, parts in columns.items():
            products.setdefault(tuple(code for code, _ in parts), []).append(name)

        def term(x: Any, params: dict[str, Any], codes: tuple[str, ...], names: list[str]) -> Any:
            product = jnp.stack([params[name] for name in names])
            for at, code in enumerate(codes):
                product = product * _columns(x[code], [columns[name][at][1] for name in names])
            return product.sum(axis=-1)

        def function(x: Any, params: dict[str, Any], domain: Any) -> Any:
            terms = [term(x, params, *product) for product in products.items()]
            # A missing level matches no indicator, and must not pass for the first.
            return sum(terms[1:] + [0 * x[code] for code in categories], terms[0])

        shapes: dict[str, Any] = dict.fromkeys(columns, ())
        return Binding(shapes, function, None, (INTERCEPT,), True, self._has_constant())

    def __call__(self, x: Any, **params: Any) -> Any:
        return super().__call__(self.encoded(x), **params)

    def to_json(self) -> dict[str, Any]:
        """The formula and its encoding, as data that `json.dumps` accepts."""
        data = dataclasses.asdict(self)
        # Lists keep their order in any JSON tool.
        return data | {
            name: data[name] and list(map(list, data[name].items())) for name in _ORDERED
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Formula":
        try:
            tables: Any = {
                name: None if data[name] is None else dict(data[name]) for name in _ORDERED
            }
            return Formula(**copy.deepcopy(data | tables))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a saved formula: {error!r}.") from None

    def __str__(self) -> str:
        return self.text

    def _known_levels(self) -> dict[str, Any]:
        if self.levels is None:
            raise InputError(f"The formula {self.text!r} must be fitted to a table, on its own.")
        return self.levels

    def _has_constant(self) -> bool:
        """Without an intercept, the first category keeps all its levels, which add up to one."""
        return any(all(isinstance(w, list) for _, w in p) for p in (self.columns or {}).values())

    def _learnt(
        self, response: Any, terms: Any, factors: dict[str, Factor], y: Any, table: Table
    ) -> "Formula":
        if not terms:
            raise InputError(f"The formula {self.text!r} has no terms to fit.")
        levels = levels_in_use(factors, y)
        spans = {code: f.levels is not None or f.spans_intercept for code, f in factors.items()}
        columns: dict[str, Any] = {}
        for product in full_rank(terms, spans):
            choices = [factors[c].choices(c, levels[c], reduced) for c, reduced in product]
            if len(columns) + math.prod(map(len, choices)) > MOST_COLUMNS:
                raise InputError(too_wide(":".join(code for code, _ in product)))
            for chosen in itertools.product(*choices[::-1]):
                name = ":".join(label for label, _ in chosen[::-1]) or INTERCEPT
                if name in columns:
                    raise InputError(f"Two terms are both called {name!r}. Rename the column.")
                columns[name] = [part for _, part in chosen[::-1]]
        return Formula(self.text, response, levels, to_plain(table.state), columns)

    def _encoded(self, factors: dict[str, Factor], table: Table, strict: bool) -> Any:
        levels = self._known_levels()
        columns = {code: f.encoded(code, levels[code], strict) for code, f in factors.items()}
        columns = columns or {INTERCEPT: np.ones(table.count)}
        return {code: values[0] if table.single else values for code, values in columns.items()}


def _columns(values: Any, choices: list[Any]) -> Any:
    """What one factor gives to each parameter of a product, side by side."""
    if choices[0] is None:
        return values[:, None]
    if not isinstance(choices[0], list):
        return values[:, np.array(choices)]
    entries = np.array(list(itertools.zip_longest(*choices, fillvalue=[0, 0])), values.dtype)
    terms = [jnp.where(values[:, None] == entry[:, 0], entry[:, 1], 0) for entry in entries]
    return sum(terms[1:], terms[0])

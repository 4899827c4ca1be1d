"""One factor of a formula, such as `log(area)`. Its syntax tree is interpreted, never evaluated."""

import ast
import functools
import inspect
import keyword
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
from formulaic.transforms import TRANSFORMS

from jaxlsq.errors import InputError
from jaxlsq.models.expression import _OPERATORS, FUNCTIONS

_WIDEST_BASIS = 200
_STATEFUL = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
_CONTRASTS = {
    **{name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")},
    **{
        f"contr.{name}": getattr(TRANSFORMS["contr"], name)
        for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")
    },
}
_LOGIC: dict[type, Any] = {ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or}
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|\^""")

Evaluate = Callable[[Mapping[str, Any], dict[str, Any]], Any]  # of the columns and the state


class Category(NamedTuple):
    """What `C(values, contrasts, levels=)` gives."""

    values: Any
    contrasts: Any = None
    levels: Any = None


class Basis(NamedTuple):
    """The columns that a transform such as `bs` gives."""

    values: np.ndarray
    labels: list[str]
    spans_intercept: bool


def code_of(column: str) -> str:
    plain = column.isidentifier() and not keyword.iskeyword(column)
    return column if plain else f"Q({column!r})"


def tidied(code: str) -> str:
    """In Python's own spelling, with a name between backticks as `Q('name')`."""
    source = _QUOTED.sub(lambda m: m[1] or (code_of(m[2]) if m[2] else "**"), code)
    tidy = ast.unparse(_tree(source.strip()))
    _interpreted(tidy)
    return tidy


def columns_in(code: str) -> tuple[str, ...]:
    return _interpreted(code)[0]


def evaluated(code: str, columns: Mapping[str, Any], state: dict[str, Any]) -> Any:
    """A column, a `Category` or a `Basis`. Transforms learn into `state` whatever it lacks."""
    try:
        with np.errstate(all="ignore"):
            return _interpreted(code)[1](columns, state)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{code} cannot be computed: {error}") from None


def _tree(code: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{code[:200]!r} in the formula cannot be read.") from None


@functools.lru_cache(maxsize=1024)
def _interpreted(code: str) -> tuple[tuple[str, ...], Evaluate]:
    names: list[str] = []
    evaluate = _compiled(_tree(code), names)
    if not names:
        raise InputError(f"{code[:200]!r} in the formula uses no column of the table.")
    return tuple(dict.fromkeys(names)), evaluate


def _compiled(node: ast.expr, names: list[str]) -> Evaluate:
    function: Callable[..., Any]
    keywords: list[ast.keyword] = []
    match node:
        case ast.Name(id="pi"):
            return lambda columns, state: math.pi
        case ast.Name(id=name) | ast.Attribute(ast.Name(), attr=name) if (
            ast.unparse(node) in _CONTRASTS
        ):
            return lambda columns, state: _CONTRASTS[ast.unparse(node)]()
        case ast.Name(id=name) | ast.Call(ast.Name(id="Q"), [ast.Constant(str() as name)], []):
            names.append(name)
            return lambda columns, state: columns[name]
        case ast.Constant(value=int() | float() | str() | None as constant):
            return lambda columns, state: constant
        case ast.List(operands) | ast.Tuple(operands):
            function = lambda *values: list(values)  # noqa: E731
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [right]):
            function = functools.partial(_compared, _OPERATORS[type(test)])
            operands = [left, right]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS | _LOGIC
        ):
            function, operands = _on_floats((_OPERATORS | _LOGIC)[type(op)]), [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            function, operands = _on_floats(_OPERATORS[type(sign)]), [operand]
        case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as called, operands, keywords) if all(
            word.arg and not word.arg.startswith("_") for word in keywords
        ):
            function = _function(ast.unparse(called), len(operands) + len(keywords))
        case _:
            raise InputError(
                f"{ast.unparse(node)[:200]!r} is not allowed in a formula, which may hold only "
                "columns, numbers, arithmetic, comparisons and functions such as log(x) or C(x)."
            )
    parts = [_compiled(operand, names) for operand in operands]
    options = {str(word.arg): _compiled(word.value, names) for word in keywords}
    key = ast.unparse(node) if getattr(function, "func", None) is _transformed else None

    def evaluate(columns: Mapping[str, Any], state: dict[str, Any]) -> Any:
        memory = [] if key is None else [state.setdefault(key, {})]
        named = {name: part(columns, state) for name, part in options.items()}
        return function(*memory, *[part(columns, state) for part in parts], **named)

    return evaluate


def _function(name: str, count: int) -> Callable[..., Any]:
    others = {"C": Category, "I": lambda value: value, **_CONTRASTS}
    if name in others:
        return others[name]
    if name in _STATEFUL:
        return functools.partial(_transformed, TRANSFORMS[name])
    short = name.removeprefix("np.")
    if short not in FUNCTIONS:
        known = ", ".join(sorted([*FUNCTIONS, *_STATEFUL, "C", "I", "Q"]))
        raise InputError(f"{name!r} is not allowed in a formula. Use one of: {known}.")
    function, expected = FUNCTIONS[short]
    if count != expected:
        raise InputError(f"{name} takes {expected} argument(s), not {count}.")
    home = np if hasattr(np, function.__name__) else scipy.special
    return _on_floats(getattr(home, function.__name__))


def floats(value: Any) -> np.ndarray:
    """Floats overflow at once, where Python's integers would grow without end."""
    if isinstance(value, Category | Basis):
        raise TypeError("C() and a basis of several columns must stand alone")
    if isinstance(value, pd.Series):
        return value.to_numpy(float, na_value=np.nan)
    return np.asarray(value, float)


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(floats, values))


def _compared(test: Callable[..., Any], *sides: Any) -> Any:
    """Equality, which text has too."""
    equal = operator.eq(*sides)
    equal = equal.to_numpy(bool, na_value=False) if isinstance(equal, pd.Series) else equal
    return test(equal, True)


def _transformed(transform: Any, state: dict[str, Any], x: Any, *args: Any, **options: Any) -> Any:
    """One of formulaic's transforms, kept from missing values, which would spoil what it learns."""
    settings = inspect.signature(transform).bind(x, *args, **options).arguments
    if max(settings.get("df") or 0, settings.get("degree", 0)) > _WIDEST_BASIS:
        raise ValueError(f"its degree and df may be at most {_WIDEST_BASIS}")
    x = floats(x)
    present = np.isfinite(x)
    result = transform(x[present], *args, **options, _state=state)
    metadata = getattr(result, "__formulaic_metadata__", None)
    values = np.stack(list(result.values()), axis=1) if isinstance(result, dict) else result
    values = np.asarray(values)
    whole = np.full((len(x), *values.shape[1:]), np.nan)
    whole[present] = values
    if whole.ndim == 1:
        return whole
    labels = result if isinstance(result, dict) else getattr(metadata, "column_names", None)
    spans = bool(metadata and metadata.spans_intercept)
    return Basis(whole, list(map(str, labels or range(whole.shape[1]))), spans)

"""The algebra of a formula: which factors multiply, and which drop a level.

formulaic does it, on stand-in names. It would `eval` anything else, so it never sees the text of
a factor.
"""

import functools
from collections.abc import Mapping
from typing import Any

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize

from jaxlsq.errors import InputError
from jaxlsq.models.expression import LONGEST
from jaxlsq.models.formula.factors import code_of, columns_in, tidied

MOST_COLUMNS = 2000
_LONGEST_PRODUCT = 8

Term = tuple[str, ...]  # the code of each factor; the intercept has none


@functools.lru_cache(maxsize=256)
def parsed(text: str, columns: tuple[str, ...]) -> tuple[str | None, tuple[Term, ...]]:
    """The response and the terms. A dot stands for every column that is not in the response."""
    if len(text) > LONGEST:
        raise InputError(f"The formula has {len(text)} characters; the limit is {LONGEST}.")
    aliases: dict[str, str] = {}
    try:
        left, right = _sides(text, columns, aliases)
        if _work(DefaultFormulaParser().get_ast(right)) > 10 * MOST_COLUMNS:
            raise InputError(f"The formula {text[:200]!r} expands to too many terms.")
        terms: Any = formulaic.Formula(right, _ordering="none")
    except (FormulaicError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The formula {text[:200]!r} cannot be read: {reason}") from None
    codes = {alias: code for code, alias in aliases.items()}
    found = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in terms]
    if any(len(term) > _LONGEST_PRODUCT or set(term) - set(codes) for term in found):
        raise InputError(
            f"A term multiplies at most {_LONGEST_PRODUCT} columns, and no numbers. Put "
            "arithmetic inside I(), as in I(2 * x)."
        )
    return left, tuple(tuple(codes[alias] for alias in term) for term in found)


def _sides(text: str, columns: tuple[str, ...], aliases: dict[str, str]) -> tuple[str | None, str]:
    def alias(code: str) -> str:
        return aliases.setdefault(code, f"f{len(aliases)}")

    words: list[str] = []
    for token in tokenize(text):
        kind, word = getattr(token.kind, "value", None), token.token
        if word == ".":
            used = columns_in(next(iter(aliases))) if words[:1] == ["f0"] else ()
            rest = [code_of(name) for name in columns if name not in used]
            word = "(" + " + ".join(map(alias, rest)) + ")"
        elif kind in ("name", "python"):
            word = alias(code_of(word) if kind == "name" else tidied(word))
        words.append(word)
    left, _, right = (side.strip() for side in " ".join(words).partition("~"))
    response = next((code for code, name in aliases.items() if name == left), None)
    if not right or {"~", "|", "["} & set(right) or (left and response is None):
        raise InputError(
            f"The formula {text[:200]!r} must have one response, one ~ and then its terms, as in "
            '"y ~ a + b". Put arithmetic on the response inside I().'
        )
    return response, right


def _work(node: Any) -> float:
    """A bound on the products that expanding this part of a formula goes through."""
    if not hasattr(node, "operator"):
        return 1.0
    sizes, symbol = [_work(argument) for argument in node.args], node.operator.symbol
    if symbol in ("**", "^"):
        power = getattr(node.args[1], "token", "")
        if not (power.isdecimal() and 0 < float(power) <= _LONGEST_PRODUCT):
            raise InputError(
                f"In a formula, {symbol} crosses terms up to an order from 1 to "
                f"{_LONGEST_PRODUCT}. Write a power of a column as I(x**2)."
            )
        return min(sizes[0], 1e9) ** int(power)
    return sum(sizes) + (sizes[0] * sizes[1] if symbol in ("*", ":") else 0)


def full_rank(terms: tuple[Term, ...], spans: Mapping[str, bool]) -> list[list[tuple[str, bool]]]:
    """Products of (factor, whether it drops a level) that span the terms without overlap.

    `spans` marks the factors whose columns add up to a constant. The order is statsmodels'.
    """
    groups: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in terms:
        groups.setdefault(frozenset(code for code in term if not spans[code]), []).append(term)
    codes = list(spans)
    numbered = tuple(
        tuple(map(codes.index, term))
        for group in groups.values()
        for term in sorted(group, key=len)
    )
    products = _scoped(numbered, tuple(spans.values()))
    return [[(codes[at], reduced) for at, reduced in product] for product in products]


@functools.lru_cache(maxsize=256)
def _scoped(terms: tuple[tuple[int, ...], ...], spans: tuple[bool, ...]) -> list[list[Any]]:
    kinds = {True: pd.Categorical(["a", "b"]), False: [0.0, 1.0]}
    table = pd.DataFrame({f"f{at}": kinds[kind] for at, kind in enumerate(spans)}, index=[0, 1])
    written = [":".join(f"f{at}" for at in term) or "1" for term in terms]
    matrix: Any = formulaic.Formula(written, _ordering="none").get_model_matrix(table, context={})
    return [
        [(int(part.factor.expr[1:]), part.reduced) for part in product.factors]
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
    ]

"""Models written as text. The syntax tree is interpreted here; Python never evaluates it."""

import ast
import dataclasses
import difflib
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax.scipy import special

from jaxlsq.errors import InputError
from jaxlsq.models.base import Binding, Context, Model

LONGEST = 10_000
DEEPEST = 400

_UNARY = (
    "abs sign sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan sinc sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh asin acos atan floor ceil real imag"
)
_BINARY = "arctan2 atan2 hypot minimum maximum power heaviside"
# Each with its number of arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(jnp, name), 1) for name in _UNARY.split()},
    **{name: (getattr(jnp, name), 2) for name in _BINARY.split()},
    **{name: (getattr(special, name), 1) for name in ("erf", "erfc", "gamma", "gammaln", "expit")},
    "ln": (jnp.log, 1),
    "min": (jnp.minimum, 2),
    "max": (jnp.maximum, 2),
    "where": (jnp.where, 3),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)(?!\w|\s*\()")

Evaluate = Callable[[Mapping[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class Expression(Model):
    text: str

    def bind(self, context: Context) -> Binding:
        names, evaluate = parse(self.text)
        is_table = isinstance(context.x, Mapping)
        columns = list(context.x) if is_table else ["x"]
        parameters = [name for name in names if name not in columns and name != "pi"]
        _check_names(names, parameters, columns, context.named)

        def function(x: Any, params: dict[str, Any], domain: Any) -> Any:
            data = {name: x[name] for name in names if name in x} if is_table else {"x": x}
            try:
                return evaluate({"pi": math.pi, **data, **params})
            except ArithmeticError as error:
                raise InputError(
                    f"A constant in {self.text!r} cannot be computed: {error}."
                ) from None

        return Binding(dict.fromkeys(parameters), function)

    def __str__(self) -> str:
        return self.text


@functools.lru_cache(maxsize=256)
def parse(text: str) -> tuple[tuple[str, ...], Evaluate]:
    """The names in order of appearance, and the function that evaluates the text given them."""
    if len(text) > LONGEST:
        raise InputError(f"The expression has {len(text)} characters; the limit is {LONGEST}.")
    # Stand-ins let a name be a Python keyword, such as lambda, or any text between backticks.
    names: dict[str, str] = {}
    source = _NAME.sub(lambda m: names.setdefault(m[1] or m[2], f"v{len(names)}"), text)
    try:
        tree = ast.parse(" ".join(source.replace("^", "**").split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"The expression {text[:200]!r} cannot be read. Write only the right-hand side, with "
            'every * spelled out and brackets matched (at most 200 deep), as in "a*exp(-k*x) + c".'
        ) from None
    return tuple(names), _compiled(tree.body, {alias: name for name, alias in names.items()}, 0)


def _compiled(node: ast.expr, names: Mapping[str, str], depth: int) -> Evaluate:
    if depth > DEEPEST:
        raise InputError(f"The expression nests more than {DEEPEST} operations.")
    function: Callable[..., Any]
    match node:
        case ast.Name(id=alias) if alias in names:
            return operator.itemgetter(names[alias])
        case ast.Constant(value=int() | float() | complex() as number):
            # Floats overflow at once, where Python's integers would grow without end.
            return lambda _: number * 1.0
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=int() as whole)) if whole <= 64:
            function, operands = (lambda base: base**whole), [left]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(id=name), operands, []):
            function = _function(name, len(operands))
        case _:
            shown = re.sub(r"\bv\d+\b", lambda m: names.get(m[0], m[0]), ast.unparse(node))
            raise InputError(
                f"{shown[:200]!r} is not allowed in an expression, which may hold only numbers, "
                "names, + - * / % **, comparisons and functions such as exp(x)."
            )
    parts = list(map(_compiled, operands, [names] * len(operands), [depth + 1] * len(operands)))
    return lambda values: function(*map(operator.call, parts, [values] * len(parts)))


def _function(name: str, count: int) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise InputError(
            f"{name!r} is not a known function. Write {name}*(...) for a product, or use one of: "
            f"{', '.join(sorted(FUNCTIONS))}."
        )
    function, expected = FUNCTIONS[name]
    if count != expected:
        raise InputError(f"{name} takes {expected} argument(s), not {count}.")
    return function


def _check_names(
    names: tuple[str, ...], parameters: list[str], columns: list[str], named: frozenset[str]
) -> None:
    """A mistyped column must not quietly become a parameter."""
    if clashes := sorted(named & set(columns)):
        raise InputError(f"{clashes[0]!r} is both a column and a parameter. Rename the parameter.")
    unused = {column.casefold(): column for column in columns if column not in names}
    for name in parameters:
        close = difflib.get_close_matches(name.casefold(), unused, 1, 0.75)
        if close and name not in named:
            raise InputError(
                f"{name!r} is not a column; did you mean {unused[close[0]]!r}? If it is a "
                "parameter, name it in start."
            )
    if not set(names) & set(columns) and len(parameters) > 1:
        raise InputError(
            f"The expression uses none of the data, which is called {', '.join(columns)}."
        )
    if "x" in parameters and "x" not in named:
        raise InputError(f"There is no column 'x'; the columns are {', '.join(columns)}.")

"""A model named in text: stock models, an expression, a formula, or `file.py:function`."""

import ast
import contextlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlsq import models
from jaxlsq.api.inputs.values import choices
from jaxlsq.errors import InputError
from jaxlsq.models.expression import LONGEST

STOCK = tuple(name for name in models.__all__ if name.islower() and name != "as_model")
# What faulty code raises, as opposed to a request to stop.
FAULTS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, MemoryError),
    *(NameError, RuntimeError, SyntaxError, TypeError, ValueError),
)
_FUNCTION = re.compile(r"(.+\.py):(\w+)")


def parse_model(text: str, base: Path = Path(), degree: int | None = None) -> models.Model:
    """Only the form `file.py:function` runs any code; its path is relative to `base`."""
    text = text.strip()
    if degree is not None:
        if text != "polynomial":
            raise InputError(f"degree applies only to the model 'polynomial', not {text!r}.")
        return models.polynomial(degree)
    if path := code_file(text, base):
        return models.as_model(_function(path, text.rpartition(":")[2]))
    if text.isidentifier() and text not in STOCK:
        raise InputError(f"There is no stock model {text!r}. {choices(text, STOCK)}")
    return _stock(text) or models.as_model(text)


def code_file(text: str, base: Path = Path()) -> Path | None:
    match = _FUNCTION.fullmatch(text.strip())
    return base / match[1] if match else None


@contextlib.contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """A fault raised in the user's file is bad input, and is reported by its line."""
    try:
        yield
    except FAULTS as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        lines = [line for name, line in places if path and Path(name) == path.resolve()]
        if not lines:
            raise
        raise InputError(f"{path}, line {lines[-1]}: {type(error).__name__}: {error}") from error


def _function(path: Path, name: str) -> Any:
    if not path.is_file():
        raise InputError(f"The model's file {path} does not exist.")
    spec = importlib.util.spec_from_file_location(f"_model_{path.stem}", path.resolve())
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source each time: cached bytecode misses an edit made within the same second.
    with blaming(path):
        exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    defined = [key for key, value in vars(module).items() if callable(value)]
    if name not in defined:
        raise InputError(f"{path} defines no function {name!r}. {choices(name, defined)}")
    return getattr(module, name)


def _stock(text: str) -> models.Model | None:
    """Sums and products of stock models; None for any other text."""
    try:
        return _built(ast.parse(text, mode="eval").body) if len(text) <= LONGEST else None
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _built(node: ast.expr) -> models.Model | None:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as symbol, right):
            first, second = _built(left), _built(right)
            if first is None or second is None:
                return None
            return first + second if isinstance(symbol, ast.Add) else first * second
        case ast.Name(id=name) if name in STOCK:
            return _called(name, [], [])
        case ast.Call(ast.Name(id=name), arguments, keywords) if name in STOCK:
            return _called(name, arguments, keywords)
    return None


def _called(name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> models.Model:
    try:
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
        model = getattr(models, name)(*map(ast.literal_eval, arguments), **named)
        if isinstance(model.prefix, str):
            return model
    except InputError:
        raise
    except (TypeError, ValueError):
        pass
    example = "polynomial(3)" if name == "polynomial" else f"{name}() or {name}(prefix='p1_')"
    raise InputError(f"Write the stock model {name} as in {example}.")

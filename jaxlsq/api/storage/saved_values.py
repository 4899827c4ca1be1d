"""Arrays, containers and models as strict JSON. Decoding builds only the types listed here."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import Columns
from jaxlsq.errors import InputError
from jaxlsq.models.base import Combined, Model
from jaxlsq.models.curves import Curve
from jaxlsq.models.expression import Expression
from jaxlsq.models.linear_model import Linear
from jaxlsq.models.polynomial_model import Polynomial

_DTYPES = {name: np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")}
_SHORT = 80  # characters of an object that stays on one line
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_CONTAINERS: dict[str, type] = {"table": Columns, "dict": dict, "list": list, "tuple": tuple}
_MODELS: dict[str, Any] = {
    "polynomial": Polynomial,
    "linear": Linear,
    "curve": Curve,
    "expression": Expression,
}


class NeedsArgument(InputError):
    """The file is sound, but part of the fit is code, which only the caller can supply."""


def encode_array(value: Any) -> Any:
    if value is None:
        return None
    array = np.asarray(value)
    # Python prints the shortest decimal that reads back as the same float.
    data = [_NOT_FINITE.get(repr(entry), entry) for entry in array.ravel().tolist()]
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def decode_array(saved: Any) -> Any:
    if saved is None:
        return None
    data = [float(entry) if isinstance(entry, str) else entry for entry in saved["data"]]
    return np.array(data, _DTYPES[saved["dtype"]]).reshape(saved["shape"])[()]


def as_text(value: Any, indent: str = "") -> str:
    """JSON with a line for each field, but with an array's numbers kept on one."""
    flat = json.dumps(value, allow_nan=False)
    if not isinstance(value, dict) or "dtype" in value or len(flat) <= _SHORT:
        return flat
    inner = indent + "  "
    lines = [f"{inner}{json.dumps(str(key))}: {as_text(v, inner)}" for key, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def encode_label(label: Any) -> Any:
    """A group's key. One that JSON has no type for, such as a date, becomes its text."""
    is_number = isinstance(label, int | float) and np.isfinite(float(label))
    return label if is_number else str(label)


def encode_tree(tree: Any, leaf: Callable[[Any], Any]) -> dict[str, Any]:
    kind = next((name for name, known in _CONTAINERS.items() if type(tree) is known), None)
    if kind in ("table", "dict"):
        return {kind: [[key, encode_tree(value, leaf)] for key, value in tree.items()]}
    if kind is not None:
        return {kind: [encode_tree(value, leaf) for value in tree]}
    if jax.tree_util.all_leaves([tree]):
        return {"leaf": leaf(tree)}
    return {"none": None} if tree is None else {"class": type(tree).__name__}


def decode_tree(saved: dict[str, Any], leaf: Callable[[Any], Any]) -> Any:
    ((kind, content),) = saved.items()
    match kind:
        case "leaf":
            return leaf(content)
        case "none":
            return None
        case "class":
            raise NeedsArgument(
                f"A parameter of this fit holds a {content}, which a file cannot rebuild. Pass "
                "the fit's start again, for its structure: load(path, model, start)."
            )
        case "table" | "dict":
            return _CONTAINERS[kind]((key, decode_tree(value, leaf)) for key, value in content)
    return _CONTAINERS[kind](decode_tree(value, leaf) for value in content)


def is_formula(model: Any) -> bool:
    """Without importing the class, which would load pandas and formulaic."""
    return hasattr(model, "to_json") and "~" in str(model)


def encode_model(model: Any) -> dict[str, Any]:
    if isinstance(model, Combined):
        return {
            "kind": model.symbol,
            "parts": [encode_model(model.left), encode_model(model.right)],
        }
    if is_formula(model):
        return {"kind": "formula", "formula": model.to_json()}
    for kind, known in _MODELS.items():
        if type(model) is known:
            return {"kind": kind, **dataclasses.asdict(model)}
    return {"kind": "function", "name": str(model)}


def decode_model(saved: dict[str, Any]) -> Model:
    fields = dict(saved)
    match kind := fields.pop("kind"):
        case "+" | "*":
            return Combined(kind, *map(decode_model, fields["parts"]))
        case "formula":
            from jaxlsq.models.formula import Formula

            return Formula.from_json(fields["formula"])
        case "function":
            raise NeedsArgument(
                f"This fit's model uses the function {fields['name']}, and a saved fit holds no "
                "code. Pass the model again: load(path, model), or --model FILE.py:NAME."
            )
    return _MODELS[kind](**fields)


def holds_code(saved: dict[str, Any]) -> bool:
    return saved["kind"] == "function" or any(map(holds_code, saved.get("parts", ())))

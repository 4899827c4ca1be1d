"""Reading a config, overriding its settings, and expanding its sweep into cells."""

import copy
import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from jaxlsq.errors import InputError
from jaxlsq.experiments.schema import Config

MOST_CELLS = 10_000


class Cell(NamedTuple):
    """One model at one point of the sweep."""

    id: str  # safe as a file name
    name: str  # of the model
    point: dict[str, Any]
    config: Config  # with the point's values in place


class Experiment(NamedTuple):
    path: Path
    config: Config
    cells: list[Cell]


def read_config(path: Path, overrides: Sequence[str] = ()) -> Experiment:
    try:
        raw = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    try:
        sweep = dict(_flattened(raw.pop("sweep", {})))
        for override in overrides:
            _override(raw, sweep, override)
        return _expanded(path, raw, sweep)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _flattened(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests a dotted key that has no quotes."""
    if not isinstance(table, dict):
        raise InputError('sweep must be a table, with lines such as "seed" = [0, 1, 2].')
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _override(raw: dict[str, Any], sweep: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    key = key.strip().replace('"', "")
    if not (key and equals):
        raise InputError(f"--set takes key=value, as in data.y=height, not {override!r}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # the shell has taken its quotes
    if key.startswith("sweep."):
        sweep[key.removeprefix("sweep.")] = value
    else:
        sweep.pop(key, None)  # or the sweep would undo it
        _assign(raw, key, value)


def _assign(raw: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        raw = raw.setdefault(parent, {})
        if not isinstance(raw, dict):
            raise InputError(f"{key} cannot be set, because {parent} is not a table.")
    raw[last] = copy.deepcopy(value)


def _expanded(path: Path, raw: dict[str, Any], sweep: dict[str, Any]) -> Experiment:
    for key, values in sweep.items():
        if not (isinstance(values, list) and values):
            raise InputError(f"sweep: {key} must be a list of values to try, not {values!r}.")

    def at(point: dict[str, Any]) -> dict[str, Any]:
        changed = copy.deepcopy(raw)
        for key, value in point.items():
            _assign(changed, key, value)
        return changed

    # A setting that is required may be given by the sweep alone.
    config = _validated(at({key: values[0] for key, values in sweep.items()}) | {"sweep": sweep})
    if (count := math.prod(map(len, sweep.values())) * len(config.models)) > MOST_CELLS:
        raise InputError(f"the sweep has {count} cells; the limit is {MOST_CELLS}. Split it.")
    cells: list[Cell] = []
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        resolved = _validated(at(point))
        for name in resolved.models:
            slug = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40].strip("-") or "model"
            cells.append(Cell(f"{len(cells) + 1:05}-{slug}", name, point, resolved))
    return Experiment(path, config, cells)


def _validated(raw: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(raw)
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        for fault in error.errors():
            faults.setdefault(_key(raw, fault), []).append(_explained(fault))
        lines = [f"{key}: " * bool(key) + "; or ".join(found) for key, found in faults.items()]
        raise InputError("\n  ".join(lines)) from None


def _key(raw: Any, fault: Any) -> str:
    """Pydantic's location without the names of a union's members."""
    parts = []
    for part in fault["loc"]:
        if isinstance(raw, dict) and (part in raw or fault["type"] == "missing"):
            parts.append(part)
            raw = raw.get(part)
    return ".".join(parts)


def _explained(fault: Any) -> str:
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if fault["type"] == "missing":
        return "this is required"
    wanted = "should be a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    return f"{wanted.removeprefix('Input ')}, not {fault['input']!r}"

"""Access to the reference data, which is other people's and so lives outside the repository."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from jaxlsq import models

ROOT = Path(os.environ.get("JAXLSQ_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))

# Names, not data: the tests must be listed, and skip one by one, where the data is absent.
DEGREES = {"Norris": 1, "Pontius": 2, "Filip": 10} | {f"Wampler{n}": 5 for n in range(1, 6)}
LINEAR = [*DEGREES, "NoInt1", "NoInt2", "Longley"]
NONLINEAR = [
    *("Misra1a", "Misra1b", "Misra1c", "Misra1d", "Chwirut1", "Chwirut2", "DanWood", "Kirby2"),
    *("Lanczos1", "Lanczos2", "Lanczos3", "Gauss1", "Gauss2", "Gauss3", "Hahn1", "Nelson"),
    *("MGH09", "MGH10", "MGH17", "Roszman1", "ENSO", "Thurber", "BoxBOD", "Rat42", "Rat43"),
    *("Eckerle4", "Bennett5"),
]


def path(name):
    found = ROOT / name
    if not found.exists():
        reason = f"reference data {name} is absent; set JAXLSQ_REFERENCE to its folder"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return found


def load_json(name):
    return json.loads(path(name).read_text())


def load_csv(name):
    with path(name).open() as file:
        header, *rows = csv.reader(file)
    columns = {}
    for title, cells in zip(header, zip(*rows, strict=True), strict=True):
        try:
            columns[title] = np.array(cells, float)
        except ValueError:
            columns[title] = np.array(cells)
    return columns


def problem(collection, name):
    """A certified problem, with its data as `x` (a dict) and `y`."""
    entry = next(p for p in load_json(f"{collection}/problems.json") if p["name"] == name)
    x = load_csv(f"{collection}/{entry['csv']}")
    y = x.pop("y")
    return entry | {
        "x": x,
        "y": np.log(y) if entry["response"].startswith("log") else y,
        "params": np.array(entry["certified_params"], float),
        "stderr": np.array(entry["certified_std"], float),
        "rss": float(entry["certified_rss"]),
    }


def linear_problem(name):
    """The stock model, its x and the problem."""
    case = problem("nist", name)
    if name in DEGREES:
        return models.polynomial(DEGREES[name]), case["x"]["x"], case
    return models.linear(intercept=name == "Longley"), case["x"], case


def digits(found, right):
    """The fewest correct digits among the entries."""
    found, right = np.asarray(found, float), np.asarray(right, float)
    error = np.max(np.abs(found - right) / np.where(right == 0, 1, np.abs(right)))
    return float(-np.log10(max(error, 1e-17))) if np.isfinite(error) else 0.0

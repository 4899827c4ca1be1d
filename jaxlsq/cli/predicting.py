"""`jaxlsq predict`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlsq.api.result import Fit
from jaxlsq.api.saved_values import is_formula
from jaxlsq.api.saving import read_document, restore
from jaxlsq.cli import cache, flags
from jaxlsq.cli.fitting import naming_flags, noise_key
from jaxlsq.cli.output import tell
from jaxlsq.errors import InputError
from jaxlsq.experiments import fitting, records
from jaxlsq.experiments.dataset import mentioned
from jaxlsq.experiments.model_text import blaming, code_file, parse_model
from jaxlsq.experiments.tables import Table, read_table


def predictions(
    saved: Path,
    file: str,
    reading: flags.Reading,
    keys: list[str] | None,
    model: str | None,
    interval: str | None,
    sigma: str | None,
    level: float,
    as_json: bool,
) -> str:
    if sigma and interval != "prediction":
        raise InputError("--sigma describes new rows, so it needs --interval prediction.")
    cache.keep_compiled_programs()
    document = read_document(saved)
    fit = restore(document, saved, model and parse_model(model))
    if fit.description.reading.outputs != ((), False):
        raise InputError("This fit has several or complex outputs. Use jaxlsq.load and predict.")
    fitted = document["metadata"]
    with naming_flags():
        table = read_table(file, **fitted.get("read", {}) | flags.given(reading))
        tell(table.description)
        names, x = _predictors(fit, table, keys, fitted.get("x"))
        columns = {name: table[name] for name in names}
        key = noise_key(sigma, table)
        noise = table.numbers(key) if isinstance(key, str) else key
        if fit.shape:
            columns = {fitted.get("by"): table[fitted.get("by") or "group"]} | columns

    headings = ["prediction", *["low", "high"] * bool(interval)]
    found = np.full((len(headings), table.n_rows), np.nan)
    with blaming(code_file(model or "")):
        for member, rows in _rows_by_fit(fit, next(iter(columns.values()))):
            part = {n: c[rows] for n, c in x.items()} if isinstance(x, dict) else x[rows]
            spread = noise[rows] if isinstance(noise, np.ndarray) else noise
            bounds = member.interval(part, interval, level, sigma=spread) if interval else ()
            found[:, rows] = [member.predict(part), *bounds]
    shown = {f"{name} (x)" if name in headings else name: c for name, c in columns.items()}
    shown |= dict(zip(headings, found, strict=True))
    if as_json:
        return records.as_json(shown)
    return records.as_csv(list(shown), zip(*(c.tolist() for c in shown.values()), strict=True))


def _predictors(
    fit: Fit, table: Table, keys: list[str] | None, fitted: list[str] | None
) -> tuple[list[str], Any]:
    """The columns to read, and x in the form that was fitted."""
    model, reading = fit.description.model, fit.description.reading
    if is_formula(model):
        if keys:
            raise InputError("A formula names its own columns. Leave out --x.")
        names = mentioned(" ".join(model.levels), table.names, ())  # type: ignore[attr-defined]
        return names, {name: table[name] for name in names}
    specs = jax.tree.leaves(reading.x_specs)
    shape = specs[0].shape[not reading.form.rowwise :]
    if isinstance(reading.x_specs, tuple) or len(shape) > (reading.columns is None):
        raise InputError("This fit's x is not columns of a table. Use jaxlsq.load and predict.")
    count = len(reading.columns) if reading.columns else shape[0] if shape else 1
    wanted = keys or reading.columns or fitted or (table.names if len(table) == count else ())
    if len(wanted) != count:
        raise InputError(f"The fit takes {count} column(s). Name each, in order, with --x.")
    names = [table.resolve(key) for key in wanted]
    columns = [table.numbers(name) for name in names]
    if reading.columns:
        return names, dict(zip(reading.columns, columns, strict=True))
    return names, np.column_stack(columns) if shape else columns[0]


def _rows_by_fit(fit: Fit, groups: np.ndarray) -> list[tuple[Fit, Any]]:
    if not fit.shape:
        return [(fit, slice(None))]
    members = dict(fitting.members(fit))
    labels = np.array([fitting.label(group) for group in groups])
    if unknown := sorted(set(labels.tolist()) - members.keys()):
        raise InputError(f"There is no fit for the group {unknown[0]!r}.")
    return [(members[label], labels == label) for label in np.unique(labels)]

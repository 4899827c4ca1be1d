"""`jaxlsq predict`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlsq.api.results.result import Fit
from jaxlsq.api.storage.saved_values import is_formula
from jaxlsq.api.storage.saving import read_document, restore
from jaxlsq.cli import flags
from jaxlsq.cli.fitting import naming_flags, noise_key
from jaxlsq.cli.output import tell
from jaxlsq.errors import InputError
from jaxlsq.experiments import fitting, records
from jaxlsq.experiments.dataset import labels, mentioned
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
    document = read_document(saved)
    fit = restore(document, saved, model and parse_model(model))
    if fit.description.reading.outputs != ((), False):
        raise InputError("This fit has several or complex outputs. Use jaxlsq.load and predict.")
    fitted = document["metadata"]
    with naming_flags():
        table = read_table(file, **fitted.get("read", {}) | flags.given(reading))
        tell(table.description)
        names, x = _predictors(fit, table, keys, fitted.get("x"))
        _check_units(table, names, keys is not None, fitted)
        columns = {name: table[name] for name in names}
        noise = _new_noise(table, sigma, fitted) if interval == "prediction" else {}
        if fit.shape:
            by = fitted.get("by") or "group"
            columns = {by: labels(table, by)} | columns

    headings = ["prediction", *["low", "high"] * bool(interval)]
    found = np.full((len(headings), table.n_rows), np.nan)
    with blaming(code_file(model or "")):
        for member, rows in _rows_by_fit(fit, next(iter(columns.values()))):
            part = {n: c[rows] for n, c in x.items()} if isinstance(x, dict) else x[rows]
            spread = {
                role: value[rows] if np.ndim(value) else value for role, value in noise.items()
            }
            bounds = member.interval(part, interval, level, **spread) if interval else ()
            found[:, rows] = [member.predict(part), *bounds]
    shown = {f"{name} (x)" if name in headings else name: c for name, c in columns.items()}
    shown |= dict(zip(headings, found, strict=True))
    if as_json:
        return records.as_json(shown)
    return records.as_csv(list(shown), zip(*(c.tolist() for c in shown.values()), strict=True))


def _check_units(table: Table, names: list[str], renamed: bool, fitted: dict[str, Any]) -> None:
    """Dates saved as serial numbers, or metres for millimetres, would give wrong predictions."""
    for name, original in zip(names, fitted.get("x", ()) if renamed else names, strict=False):
        then, now = fitted.get("units", {}).get(original), table.units.get(name)
        if then and then != now and (now or " since " in then):
            tell(f"Warning: the fit takes {then}, but {name!r} holds {now or 'plain numbers'}.")


def _new_noise(table: Table, sigma: str | None, fitted: dict[str, Any]) -> dict[str, Any]:
    """From --sigma, or else from the number or column that weighted the fit."""
    keys = {"sigma": noise_key(sigma, table)} if sigma else fitted
    noise = {}
    for role in ("sigma", "weights"):
        if isinstance(key := keys.get(role), str) and not (sigma or key in table):
            raise InputError(
                f"The fit was weighted by the column {key!r}, which {table.source} lacks. Add it, "
                "or give the standard deviation of the new rows with --sigma."
            )
        if key is not None:
            noise[role] = table.numbers(key) if isinstance(key, str) else key
    return noise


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
    names = np.array([fitting.label(group) for group in groups])
    if unknown := sorted(set(names.tolist()) - members.keys()):
        raise InputError(f"There is no fit for the group {unknown[0]!r}.")
    return [(members[name], names == name) for name in np.unique(names)]

"""The figures of a command or a run, labelled with the table's own names."""

import collections
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlsq.api.comparison import Comparison
from jaxlsq.api.results.result import Fit
from jaxlsq.experiments import fitting, results
from jaxlsq.experiments.dataset import Dataset, Roles
from jaxlsq.experiments.records import METRICS
from jaxlsq.report.plots.drawing import DATA, label, legend, thinned

_MOST_PANELS = 12
_MOST_NAMED_GROUPS = 40
_MOST_LINES = 40
_PLOTTED = ("correct_digits", "parameter_error", "digits", "rmse", "test_rmse")


def rendered(figure: Any, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def fit_figure(
    fit: Fit, roles: Roles, units: Mapping[str, str], held_out: Dataset | None = None
) -> Any:
    if fit.shape:
        return _groups_figure(fit, str(roles.by))

    def named(column: Any) -> str:
        return f"{column} ({units[column]})" if units.get(column) else str(column)

    figure = _figure()
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    fit.plot((top, bottom))
    across = roles.x[0] if bottom.get_xlabel() == "x" else bottom.get_xlabel()
    label(top, y=named(roles.y or getattr(fit.description.model, "response", "y")))
    label(bottom, named(across))
    if held_out is not None and list(roles.x) == [across] and held_out.y is not None:
        x = held_out.x[across] if isinstance(held_out.x, dict) else held_out.x
        _add_held_out(top, x, held_out.y)
    return figure


def _add_held_out(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    rows, shown = thinned(x, y), ax.get_legend()
    (handle,) = ax.plot(x[rows], y[rows], "o", color="C0", markersize=3.5, fillstyle="none")
    entries = zip(shown.legend_handles, shown.texts, strict=True) if shown else ()
    legend(ax, [*((mark, text.get_text()) for mark, text in entries), (handle, "held out")])


def convergence_figure(comparison: Comparison) -> Any:
    figure = _figure()
    comparison.plot(figure.subplots())
    return figure


def sweep_figures(
    outcomes: results.Outcomes, metrics: Sequence[str] | None
) -> Iterator[tuple[str, Any]]:
    """Each metric against the sweep's first setting, with a line for each other combination."""
    if not outcomes[0]["settings"]:
        return
    present = results.present_metrics(outcomes)
    for metric in metrics or _PLOTTED:
        if metric in present:
            yield metric, _sweep_figure(outcomes, metric)


def _figure(size: tuple[float, float] = (6.4, 4.8)) -> Any:
    # Not through pyplot, which would look for a display and keep every figure alive.
    from matplotlib.figure import Figure

    return Figure(size, layout="constrained")


def _groups_figure(fit: Fit, by: str) -> Any:
    names, shown = [fitting.label(group) for group in fit.groups], fit.labels[:_MOST_PANELS]
    rows = math.ceil(len(shown) / 3)
    figure = _figure((8, rows * (1.2 + 0.25 * min(len(names), _MOST_NAMED_GROUPS))))
    panels = figure.subplots(rows, min(len(shown), 3), sharey=True, squeeze=False).ravel()
    values = np.where(fit.converged[:, None], fit.values, np.nan)
    errors = np.where(np.isfinite(fit.errors), fit.errors, np.nan)
    for at, ax in enumerate(panels[: len(shown)]):
        ax.errorbar(values[:, at], range(len(names)), xerr=errors[:, at], fmt="o", color=DATA, ms=4)
        ax.grid(axis="y", alpha=0.3)
        label(ax, f"{shown[at]} ± standard error")
    for ax in panels[len(shown) :]:
        ax.remove()
    if len(names) <= _MOST_NAMED_GROUPS:
        panels[0].set_yticks(range(len(names)), [name[:30] for name in names], parse_math=False)
    panels[0].invert_yaxis()
    label(panels[0], y=by)
    return figure


def _sweep_figure(outcomes: results.Outcomes, metric: str) -> Any:
    short = results.short_keys(list(outcomes[0]["settings"]))
    first, *others = short
    lines: dict[tuple[str, ...], list[Any]] = collections.defaultdict(list)
    for outcome in outcomes:
        settings = outcome["settings"]
        rest = [f"{short[key]} = {settings[key]}" for key in others]
        for fit in outcome["fits"]:
            # A lone method is part of the model's line, even where "auto" changes its choice.
            method = fit["method"] if len(outcome["methods"]) > 1 else ""
            # A line without this metric still takes its colour, so that all the figures match.
            points = lines[outcome["name"], method, fit["group"] or "", *rest]
            if fit.get(metric) is not None:
                points.append((settings[first], fit[metric]))
    values = [outcome["settings"][first] for outcome in outcomes]
    numeric = all(type(value) in (int, float) for value in values)
    places = list(dict.fromkeys(map(str, values)))
    # Colour follows the first thing that varies between lines; the rest set their style.
    varying = [at for at, parts in enumerate(zip(*lines, strict=True)) if len(set(parts)) > 1]
    colours: dict[Any, int] = {}
    styles: dict[Any, int] = {}
    figure, entries = _figure(), []
    ax = figure.subplots()
    for line, points in list(lines.items())[:_MOST_LINES]:
        parts = tuple(line[at] for at in varying)
        colour = colours.setdefault(parts[:1], len(colours))
        style = ("o-", "s--", "^:", "D-.")[styles.setdefault(parts[1:], len(styles)) % 4]
        if not points:
            continue
        placed = sorted((at if numeric else places.index(str(at)), y) for at, y in points)
        (handle,) = ax.plot(*zip(*placed, strict=True), style, color=f"C{colour}", markersize=4)
        entries.append((handle, ", ".join(filter(None, parts))))
    if not numeric:
        ax.set_xticks(range(len(places)), [place[:30] for place in places], parse_math=False)
    elif _spans_decades(values):
        ax.set_xscale("log")
    elif all(type(value) is int for value in values):
        ax.xaxis.get_major_locator().set_params(integer=True)
    if "digits" not in metric and _spans_decades([y for line in lines.values() for _, y in line]):
        ax.set_yscale("log")
    label(ax, short[first], METRICS[metric][1])
    if len(lines) > 1:
        legend(ax, entries)
    return figure


def _spans_decades(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) >= 30 * min(values)

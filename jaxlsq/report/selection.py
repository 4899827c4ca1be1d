"""A selection of models, as text and as a picture."""

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.report.plots.drawing import DATA, MODEL, label, legend, new_axes
from jaxlsq.report.summary import table

if TYPE_CHECKING:
    from jaxlsq.api.selecting.selection import Selection


def selection_summary(selection: "Selection") -> str:
    form = ".6g" if selection.held_out else ".2f"
    rows = [("model", "parameters", "training RMSE", _score_name(selection), "")]
    for key, score in selection.scores.items():
        rows.append(
            (
                str(key),
                str(selection.n_parameters[key]),
                f"{selection.train_rmse[key]:.6g}",
                "failed" if math.isnan(score) else format(score, form),
                "best" * (key == selection.best),
            )
        )
    failures = [f"{key} failed. {message}" for key, message in selection.failures.items()]
    return "\n".join(
        [f"{_title(selection)}, on {selection.fit.n_rows} rows.", "", table(rows), *failures]
    )


def plot_selection(selection: "Selection", ax: Any = None) -> Any:
    ax = new_axes() if ax is None else ax
    keys = list(selection.scores)
    counted = all(isinstance(key, numbers.Integral) for key in keys)
    keys = sorted(keys) if counted else keys
    places = np.array(keys if counted else range(len(keys)))
    # Only numbers have an order that a line may join.
    style = "o-" if all(isinstance(key, numbers.Real) for key in keys) else "o"
    series = {_score_name(selection): (selection.scores, MODEL)}
    if selection.held_out:
        series["training RMSE"] = (selection.train_rmse, DATA)
    entries = [
        (ax.plot(places, [values[key] for key in keys], style, color=color, markersize=4)[0], name)
        for name, (values, color) in series.items()
    ]
    best = places[keys.index(selection.best)], selection.scores[selection.best]
    (ring,) = ax.plot(*best, "o", color=MODEL, markersize=12, fillstyle="none")
    if selection.held_out and np.nanmax(list(selection.scores.values())) > 10 * best[1] > 0:
        ax.set_yscale("log")
    names = [f"{key:.3g}" if isinstance(key, float) else str(key) for key in keys]
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 50 else {}
    ax.set_xticks(places, names, parse_math=False, **slanted)
    label(ax, "model", "RMSE" if selection.held_out else _score_name(selection), _title(selection))
    legend(ax, [*entries, (ring, "best")])
    return ax


def _score_name(selection: "Selection") -> str:
    return "held-out RMSE" if selection.held_out else selection.criterion.upper()


def _title(selection: "Selection") -> str:
    return f"Best by {selection.held_out or _score_name(selection)}: {selection.best}"

"""What all the plots share: axes, colours, literal text, and points that may be very many."""

from typing import Any

import numpy as np

DATA, MODEL, FLAGGED, GUIDE = "#33475b", "#d9531e", "#b0179a", "#9aa3ad"
_MOST_POINTS = 3000
_MOST_BARS = 300


def new_axes(*grid: int, size: tuple[float, float] = (6.4, 4.8), **options: Any) -> Any:
    from matplotlib import pyplot

    return pyplot.subplots(*grid, figsize=size, layout="constrained", **options)[1]


def label(ax: Any, x: str = "", y: str = "", title: str = "") -> None:
    """Text is shown as it is written: a column called `$ per $` is not mathematics."""
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if text:
            setter(text, parse_math=False)
    if title:
        shown = title if len(title) <= 64 else title[:61] + "..."
        ax.set_title(shown, parse_math=False, fontsize="medium")


def legend(ax: Any, entries: list[tuple[Any, str]]) -> None:
    # Labels are set afterwards, because matplotlib hides those that start with an underscore.
    box = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize="small")
    for text, (_, words) in zip(box.get_texts(), entries, strict=True):
        text.set(text=words, parse_math=False)


def thinned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows to draw: a random sample, and one from every occupied cell so that outliers stay."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= _MOST_POINTS:
        return rows
    across, up = (((v - v.min()) / (np.ptp(v) or 1) * 63).astype(int) for v in (x[rows], y[rows]))
    occupant = np.full(64 * 64, -1)
    # In random order, or sorted rows would leave each cell's occupant at its edge, in stripes.
    order = np.random.default_rng(0).permutation(len(rows))
    occupant[(64 * across + up)[order]] = rows[order]
    return np.union1d(rows[order[:_MOST_POINTS]], occupant[occupant >= 0])


def points(
    ax: Any, x: np.ndarray, y: np.ndarray, color: str = DATA, yerr: Any = None, xerr: Any = None
) -> Any:
    rows = thinned(x, y)
    if len(rows) > _MOST_BARS:
        return ax.plot(x[rows], y[rows], ".", color=color, markersize=2.5, alpha=0.45)[0]
    if yerr is not None or xerr is not None:
        bars = [None if error is None else error[rows] for error in (yerr, xerr)]
        ax.errorbar(x[rows], y[rows], *bars, fmt="none", color=color, elinewidth=0.8, alpha=0.6)
    return ax.plot(x[rows], y[rows], "o", color=color, markersize=3.5)[0]


def level_line(ax: Any, height: float = 0.0, style: str = "-") -> None:
    ax.axhline(height, color=GUIDE, linewidth=0.8, linestyle=style, zorder=0)

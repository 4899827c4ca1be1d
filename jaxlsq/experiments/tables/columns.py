"""Decide how each column is written, from its first cells, and convert it to an array."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial

import numpy as np

from jaxlsq.experiments.tables import cells
from jaxlsq.experiments.tables.options import SECONDS, ReadOptions

_TRUTH = {"true": 1.0, "false": 0.0}
# Amounts such as $12, 45% or <0.1 count as numbers, so that they are refused, not made labels.
_AMOUNT = re.compile(r"[-(<>~$€£ ]*\d[\d.,]*[-)%$€£ ]*")


@dataclass(frozen=True)
class Column:
    """Converted cells. `problem` is raised on any use, `not_numeric` when numbers are needed."""

    values: np.ndarray
    problem: str = ""
    not_numeric: str = ""


@dataclass(frozen=True)
class Style:
    """How a column is written. It is fixed once, so that every chunk is read alike."""

    kind: str  # "number", "date", "clock", "truth" or "text"
    decimal: str = "."
    thousands: str = ""
    order: str = ""


def infer_styles(
    samples: Sequence[Sequence[str]], options: ReadOptions, semicolons: bool = False
) -> list[Style]:
    missing = cells.MISSING.union(options.missing)
    present = [[cell for cell in sample if cell not in missing] for sample in samples]
    marks = [_decimal_mark(sample) for sample in present]
    # Semicolons suggest a locale in which 1.250 is over a thousand.
    around = set(marks) - {""} or ({",", "."} if semicolons else set())
    return [_style(*pair, around, options) for pair in zip(present, marks, strict=True)]


def _decimal_mark(sample: Sequence[str]) -> str:
    """The decimal mark that the cells prove, or "". 1,25 and 1.250.000 prove a comma."""
    if cells.all_plain(sample):
        return "." * any(cells.number(cell, ",", ".") is None for cell in sample)
    votes = sum(
        times * ((cells.number(cell, ".", ",") is None) - (cells.number(cell, ",", ".") is None))
        for cell, times in Counter(sample).items()
    )
    return "," if votes > 0 else "." if votes < 0 else ""


def _style(sample: Sequence[str], mark: str, around: set[str], options: ReadOptions) -> Style:
    if sample and all(cell.lower() in _TRUTH for cell in sample):
        return Style("truth")
    counts = Counter(
        {"number": len(sample)} if cells.all_plain(sample) else map(cache(_kind), sample)
    )
    kind = max(("number", "date", "clock"), key=counts.__getitem__)
    if 5 * counts[kind] < len(sample):
        return Style("text")
    if kind == "date":
        return Style(kind, order=options.date_order or _date_order(sample))
    other = {".": ",", ",": "."}
    if decimal := options.decimal or other.get(options.thousands or ""):
        return Style(kind, decimal, other[decimal])
    if not mark:
        # Other columns may vouch for a decimal mark, but never for a factor of a thousand.
        return Style(kind, "" if len(around) > 1 else next(iter(around), "."))
    grouped = any(
        cells.number(cell, other[mark]) is None
        for cell in sample
        if other[mark] in cell and cells.number(cell, mark, other[mark]) is not None
    )
    return Style(kind, mark, other[mark] if grouped else "")


def _kind(cell: str) -> str:
    if cells.is_number(cell):
        return "number"
    if cells.is_date(cell):
        return "date"
    if cells.clock(cell) is not None:
        return "clock"
    return "number" if _AMOUNT.fullmatch(cell) else "text"


def _date_order(sample: Sequence[str]) -> str:
    """The one order of day and month that reads the most cells, or "" if that is left open."""
    read = {order: [cells.date(c, order) for c in sample] for order in ("dmy", "mdy", "ymd")}
    fewest = min(dates.count(None) for dates in read.values())
    best = [order for order, dates in read.items() if dates.count(None) == fewest]
    if "ymd" in best and len(best) > 1 and not any("-" in cell for cell in sample):
        best.remove("ymd")  # 31/01/24 is not in 2031
    return best[0] if len(best) == 1 else ""


def unit(style: Style, options: ReadOptions) -> str:
    """The unit of a column that was turned into numbers, or ""."""
    dates = f"{options.date_unit} since {options.date_origin}"
    return {"date": dates, "clock": "seconds", "truth": "1 for true"}.get(style.kind, "")


def elapsed(microseconds: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Microseconds since 1970 as time since the origin; subtracting integers loses no digits."""
    origin = np.datetime64(cells.naive(options.origin), "us").astype(np.int64)
    return (microseconds - origin) / (SECONDS[options.date_unit] * 1e6)


def _parser(style: Style, options: ReadOptions) -> Callable[[str], float | None]:
    origin, step = cells.naive(options.origin), SECONDS[options.date_unit] * 1e6

    def date(cell: str) -> float | None:
        moment = cells.date(cell, style.order)
        return (moment - origin) // timedelta(microseconds=1) / step if moment else None

    # With the decimal mark left open, only whole numbers can be read.
    number = partial(cells.number, decimal=style.decimal or "\0", thousands=style.thousands)
    parsers: dict[str, Callable[[str], float | None]] = {
        "date": date,
        "clock": cells.clock,
        "truth": lambda cell: _TRUTH.get(cell.lower()),
    }
    return parsers.get(style.kind, number)


def convert(
    name: str,
    texts: Sequence[str],
    where: Callable[[int], str],
    style: Style,
    options: ReadOptions,
) -> Column:
    """The column of these cells; `where(i)` says where cell i is in the file."""
    missing = cells.MISSING.union(options.missing)
    if style.kind == "text":
        # NA stays a label here: it is also Namibia and North America.
        absent = {"", *options.missing}
        labels = [None if c in absent else unicodedata.normalize("NFC", c) for c in texts]
        words = (i for i, c in enumerate(texts) if c not in missing and not cells.is_number(c))
        reason = f"column {name!r} holds text, not numbers."
        if (at := next(words, None)) is not None:
            reason = f"{where(at)}: {texts[at]!r} in column {name!r} is not a number."
        return Column(np.array(labels, dtype=object), not_numeric=reason)
    plain = style.kind == "number" and style.decimal == "." and cells.all_plain(texts)
    parse = float if plain else _parser(style, options)
    values = [np.nan if cell in missing else parse(cell) for cell in texts]
    problem = ""
    if None in values:
        at = values.index(None)
        problem = f"{where(at)}: {texts[at]!r} in column {name!r} {_diagnose(texts[at], style)}"
    array = np.array(values, dtype=float)
    return Column(without_markers(array, options) if style.kind == "number" else array, problem)


def _diagnose(cell: str, style: Style) -> str:
    if style.kind == "number" and cells.is_number(cell):
        return (
            "leaves the decimal mark in doubt. Set decimal to '.' or ','; the other mark then "
            "separates thousands. If the column mixes both, correct the cell."
        )
    if style.kind == "date" and cells.is_date(cell):
        return "leaves the order of day and month in doubt. Set date_order to dmy, mdy or ymd."
    wanted = {"clock": "a time", "truth": "true or false"}.get(style.kind, f"a {style.kind}")
    return (
        f"is not {wanted}. Correct it, list it in missing, leave the line out with skip_lines, "
        "or list the column in text if it holds labels."
    )


def without_markers(values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """The numbers, with NaN for those, such as -999, that `missing` lists."""
    markers = [value for value in map(cells.number, options.missing) if value is not None]
    return np.where(np.isin(values, markers), np.nan, values) if markers else values

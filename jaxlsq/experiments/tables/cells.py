"""What one cell says: a number, a date, a time of day, nothing, or a word."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

MISSING = frozenset(
    spelling
    for marker in (
        *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "NA", "N/A", "n.a."),
        *("<NA>", "NaN", "-NaN", "NaT", "Null", "None", "#N/A", "#NV", "#DIV/0!", "#VALUE!"),
        *("#REF!", "#NAME?", "#NUM!", "#NULL!"),
    )
    for spelling in (marker, marker.lower(), marker.upper())
)
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?: ?([AaPp])[Mm])?"
_DAY = r"(?:\d{1,4}|[A-Za-z]{3,9})[-/. ]+(?:\d\d?|[A-Za-z]{3,9})[-/., ]+\d{1,4}|\d{4}-\d\d"
_DATE = re.compile(rf"({_DAY})(?:(?:T|,? +){_CLOCK} ?(Z|UTC|[+-]\d\d:?\d\d)?)?")
_DAY_FORMATS = {
    "": ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_PLAIN = re.compile(r"-?[0-9]++(?:\.[0-9]*+)?+(?:[eE][-+]?[0-9]++)?+")
_ALL_PLAIN = re.compile(rf"(?:{_PLAIN.pattern}\n)*+")
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


class Stored(str):
    """A number that a workbook stored as a number, so that no decimal mark applies to it."""


@cache
def _grammar(decimal: str, thousands: str) -> tuple[re.Pattern[str], dict[int, str | None]]:
    # Stricter than float(), which takes 1_000, and wider: Fortran's 1D+03, the typeset minus.
    sign, point = "[-+\N{MINUS SIGN}]?", re.escape(decimal)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_SPACES}{thousands}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e{sign}\d+|d[-+]\d+)?"
    marks = dict.fromkeys(_SPACES + thousands) | {decimal: ".", "\N{MINUS SIGN}": "-"}
    pattern = re.compile(rf"{sign}(?:{digits}|inf(?:inity)?)", re.IGNORECASE)
    return pattern, str.maketrans(marks | {"d": "e", "D": "e"})


def number(cell: str, decimal: str = ".", thousands: str = "") -> float | None:
    if isinstance(cell, Stored):
        return float(cell)
    pattern, marks = _grammar(decimal, thousands)
    return float(cell.translate(marks)) if pattern.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return number(cell, ".", ",") is not None or number(cell, ",", ".") is not None


def all_plain(cells: Sequence[str]) -> bool:
    """Whether `float` reads every cell as it is meant, given a decimal point. This is quick."""
    text = "\n".join(cells) + "\n"
    return not cells or (text.count("\n") == len(cells) and bool(_ALL_PLAIN.fullmatch(text)))


def _seconds(hours: str, minutes: str, seconds: str | None, half: str | None) -> float:
    hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + float((seconds or "0").replace(",", "."))


def clock(cell: str) -> float | None:
    """The seconds in h:mm or h:mm:ss."""
    match = re.fullmatch(_CLOCK, cell)
    return _seconds(*match.groups()) if match else None


@lru_cache(maxsize=4096)
def _day(text: str, order: str) -> datetime | None:
    for form in _DAY_FORMATS[""] + _DAY_FORMATS[order]:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/., ]+", " ", text), form)
    return None


def date(cell: str, order: str) -> datetime | None:
    """The moment in the cell, in UTC if it names a zone."""
    if not (match := _DATE.fullmatch(cell)) or not (moment := _day(match[1], order)):
        return None
    try:
        if match[2]:
            moment += timedelta(seconds=_seconds(*match.group(2, 3, 4, 5)))
        if match[6] and match[6][0] in "+-":
            moment = naive(moment.replace(tzinfo=datetime.strptime(match[6], "%z").tzinfo))
    except (ValueError, OverflowError):
        return None
    return moment


def naive(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def is_date(cell: str) -> bool:
    return any(date(cell, order) for order in ("dmy", "mdy", "ymd"))


@lru_cache(maxsize=1 << 14)  # finding the table asks of each sampled cell many times
def is_value(cell: str) -> bool:
    return (
        bool(_PLAIN.fullmatch(cell)) or is_number(cell) or clock(cell) is not None or is_date(cell)
    )

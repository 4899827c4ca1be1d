"""The options that settle what a file leaves ambiguous."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from jaxlsq.errors import InputError

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "years": 31557600}
DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "whitespace": " "}
_CHOICES = {
    "decimal": (".", ","),
    "thousands": (",", "."),
    "date_order": ("dmy", "mdy", "ymd"),
    "date_unit": tuple(SECONDS),
    "totals": ("drop", "keep"),
}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. What is left as None is worked out from the file; lines count from 1."""

    delimiter: str | None = None  # one character, or a key of DELIMITERS
    decimal: str | None = None
    thousands: str | None = None
    header: int | None = None  # the line that holds the names, or 0 for none
    skip_lines: str | Sequence[int] = ()  # line numbers, or ranges such as "1-3,17,40-"
    missing: Sequence[str] = ()  # markers besides the usual ones
    text: Sequence[str | int] = ()  # columns to keep as labels, whatever they look like
    totals: str | None = None  # "drop" or "keep" rows of sums, or labelled Total, Mean and so on
    date_order: str | None = None
    date_unit: str = "days"
    date_origin: str = "1970-01-01"  # fixed, so that a second file lands on the same axis
    sheet: str | int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices and value != getattr(ReadOptions, name):
                raise InputError(f"{name} is {value!r}. Use one of {choices}.")
        for name in ("missing", "text"):
            value = getattr(self, name)
            values = [value] if isinstance(value, str | int | float) else value
            object.__setattr__(self, name, tuple(map(str, values) if name == "missing" else values))
        if self.decimal and self.decimal == self.thousands:
            raise InputError(f"decimal and thousands are both {self.decimal!r}. Change one.")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', self.separator):
            raise InputError(f"delimiter must be one character or one of {tuple(DELIMITERS)}.")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError("header must be the line that holds the names, or 0 for none.")
        _ = self.origin, self.skipped  # refuse bad values before any file is opened

    @property
    def separator(self) -> str | None:
        """The delimiter as a character; a space stands for any run of whitespace."""
        return {**DELIMITERS, "\\t": "\t"}.get(self.delimiter or "", self.delimiter)

    @cached_property
    def origin(self) -> datetime:
        try:
            return datetime.fromisoformat(str(self.date_origin))
        except ValueError:
            raise InputError("date_origin must look like 2024-01-31 or 2024-01-31T09:30.") from None

    @cached_property
    def skipped(self) -> list[range]:
        lines = self.skip_lines
        spans = []
        for part in str(lines).split(",") if isinstance(lines, str | int) else map(str, lines):
            if not (match := re.fullmatch(r"\s*(\d+)(-(\d*))?\s*", part)):
                raise InputError(f"skip_lines has {part!r}. Give line numbers, as in '1-3,17,40-'.")
            last = (match[3] or sys.maxsize) if match[2] else match[1]
            spans.append(range(int(match[1]), int(last) + 1))
        return spans

    def skips(self, line: int) -> bool:
        return bool(self.skipped) and any(line in span for span in self.skipped)

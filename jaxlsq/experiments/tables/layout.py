"""Find the table among the first rows of a file: its width, names, units and first line."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, filterfalse, pairwise
from typing import NamedTuple

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.cells import MISSING, is_value
from jaxlsq.experiments.tables.options import ReadOptions

_MARKER = re.compile(r"^(#+|%+|!|//)\s*((?i:columns?|fields):\s*)?")
_REMARK = re.compile(r"(#+|%|!|//)(\s|$)")
_RULE = re.compile(r"[-=_*~+:` ]+")
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:mol|Pa|Hz|eV|rad|bar|[Oo]hm|Wh|[msgNVAWJKLlMΩ])|°\w?|deg ?\w*|[CF%]"
    r"|h|min|sec|days?|years?|ppm|rpm|dB|psi|lb|ft|a\.u\.|counts|units?|USD|EUR)[-^]*[\d²³]?"
)
_UNIT = re.compile(rf"[(\[].*[)\]]|(?:1|{_SYMBOL})(?:[/*· ]{_SYMBOL})*")


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped
    spaced: str = ""  # the whole line, if it was split at whitespace

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def text(self) -> str:
        return " ".join(self.filled)

    @property
    def extent(self) -> int:
        """The number of cells, without the empty ones that trailing separators leave."""
        if self.cells and self.cells[-1]:
            return len(self.cells)
        return max((i for i, cell in enumerate(self.cells, 1) if cell), default=0)


@dataclass
class Layout:
    width: int
    typed: list[int]  # the columns of numbers or dates, by which data is told from prose
    missing: frozenset[str]
    start: int = 1
    names: Row | None = None
    units: Row | None = None

    def spans(self, row: Row) -> bool:
        cells = row.cells
        return len(cells) >= self.width and not any(cells[self.width :])

    def is_full(self, row: Row) -> bool:
        """Whether the row has a different word in every column, as names do."""
        return self.spans(row) and len(set(row.filled)) == self.width and not self.tally(row)[0]

    def tally(self, row: Row) -> tuple[int, int]:
        """How many values and how many words the row has in the typed columns."""
        cells = [row.cells[i] for i in self.typed if i < len(row.cells)]
        found = [is_value(cell) for cell in cells if cell not in self.missing]
        return sum(found), len(found) - sum(found)

    def is_comment(self, row: Row) -> bool:
        # "#N/A" and "#12" start rows of data.
        first = row.cells[0]
        if not first.startswith("#") or first in self.missing:
            return False
        return first.lstrip("#")[:1] in ("", " ") or not (self.spans(row) and self.tally(row)[0])

    def is_prose(self, row: Row) -> bool:
        """Whether the row cannot be data, not even damaged data."""
        values, words = self.tally(row)
        if values or re.match(r"[-+]?\.?\d", row.text):
            return False
        if not self.spans(row):
            return True
        return bool(words) and (len(row.filled) < self.width or not row.text[0].isalnum())


def find_layout(rows: Sequence[Row], options: ReadOptions) -> Layout:
    """The layout of `rows`, none of them blank."""
    below = [row for row in rows if row.line > (options.header or 0)]
    layout = _shape(below or rows, MISSING.union(options.missing))
    first = _first_clean_row(below, layout) if layout.typed else int(options.header is None)
    if options.header:
        named = next((row for row in rows if row.line == options.header), None)
        if named is None:
            raise InputError(f"header is {options.header}, but that line holds no names.")
        _take_header(layout, _as_names(named, layout), below[:first])
    elif not layout.typed and first and rows:
        _take_header(layout, rows[0], [])
    elif below:
        top = first
        while top and _may_be_data(below[top - 1], layout):
            top -= 1
        layout.start = below[top].line
        if options.header is None:
            _find_header(layout, below[:top], below[top])
    if layout.names:  # columns that are named but empty so far
        layout.width = max(layout.width, layout.names.extent)
    return layout


def _shape(rows: Sequence[Row], missing: frozenset[str]) -> Layout:
    """The width and the typed columns of the rows that hold most of the values."""
    rows = [row for row in rows if not _REMARK.match(row.cells[0])] or rows
    counts = [sum(map(is_value, row.cells)) for row in rows]
    weights: Counter[int] = Counter()
    for row, count in zip(rows, counts, strict=True):
        weights[len(row.cells)] += count**2
    length = max(weights, key=weights.__getitem__, default=0)
    body = [row for row in compress(rows, counts) if len(row.cells) == length]
    typed = []
    for index, column in enumerate(zip(*(row.cells for row in body), strict=True)):
        present = list(filterfalse(missing.__contains__, column))
        if present and 2 * sum(map(is_value, present)) >= len(present):
            typed.append(index)
    return Layout(max((row.extent for row in body or rows[:1]), default=0), typed, missing)


def _first_clean_row(rows: Sequence[Row], layout: Layout) -> int:
    """The index of the first row that is surely data."""

    @cache
    def tally(index: int) -> tuple[int, int]:
        row = rows[index]
        return layout.tally(row) if layout.spans(row) and not layout.is_comment(row) else (0, 0)

    indices = range(len(rows))
    wordless = any(tally(i)[0] and not tally(i)[1] for i in indices)

    def is_clean(index: int) -> bool:
        return tally(index)[0] > 0 and not (wordless and tally(index)[1])

    first = next(filter(is_clean, indices), 0)
    # Settings above the table, such as "Rate,0.02", can pass for rows of label and value.
    for index, row in enumerate(rows[1:], 1):
        above = rows[index - 1]
        if (index - 1 == first or is_clean(index - 1)) and (
            len(above.filled) > 2 or is_value(above.filled[0])
        ):
            break
        apart = layout.width > 2 or row.line > above.line + 1 or above.filled[0].endswith(":")
        if apart and tally(index) == (0, len(layout.typed)) and len(row.filled) >= layout.width:
            return next(filter(is_clean, indices[index + 1 :]), first)
    return first


def _may_be_data(row: Row, layout: Layout) -> bool:
    values, words = layout.tally(row)
    if layout.is_comment(row) or _RULE.fullmatch(row.text):
        return False
    if layout.spans(row) and not words:
        return True
    if re.match(r"[^\d]*[:=]|[%!/]", row.text):  # a setting or a remark
        return False
    if layout.spans(row):
        return values > 0 and not _is_units(row)
    return is_value(row.cells[0]) or (values > 0 and not words and 0 not in layout.typed)


def _as_names(row: Row, layout: Layout) -> Row:
    """The row without its comment marker, and with names that hold spaces put back together."""
    if not row.spaced:
        bare = _MARKER.sub("", row.cells[0]) or row.cells[0]  # "#" and "%" alone are names
        return Row(row.line, [bare, *row.cells[1:]])
    bare = _MARKER.sub("", row.spaced)
    splits = [
        row.cells if bare == row.spaced else bare.split(),
        re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", bare),
        re.split(r"\s\s+", bare),
    ]
    cells = next((split for split in splits if len(split) == layout.width), splits[0])
    return Row(row.line, cells, row.spaced)


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell not in MISSING and cell != "1"]
    if any(is_value(cell.strip("()")) for cell in cells):
        return False
    return 0 < len(cells) < 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells)


def _find_header(layout: Layout, above: Sequence[Row], first: Row) -> None:
    """Look for names in the rows `above` the `first` row of data."""

    def can_name(row: Row) -> bool:
        wide = layout.spans(row) or layout.width < row.extent <= len(first.cells)
        setting = "=" in row.cells or row.text.endswith(":") or re.match(r"\S+: |---", row.spaced)
        return wide and not setting and 2 * len(row.filled) >= layout.width

    worded = [row for row in above if not _RULE.fullmatch(row.text)]
    plain = [row for row in worded if not layout.is_comment(row)]
    if plain and can_name(plain[-1]) and not first.spaced:
        worded = plain  # comments between the names and the data
    rows = [names for row in worded if (names := _as_names(row, layout)).filled]
    while len(rows) > 1 and can_name(rows[-2]) and _hangs_below(rows[-1], rows[-2], layout, plain):
        rows.pop()
    if rows and can_name(rows[-1]):
        _take_header(layout, rows[-1], [row for row in above if row.line > rows[-1].line])
    elif plain and plain[-1].filled[1:] and not (first.spaced or re.search("[:=]", plain[-1].text)):
        _take_header(layout, plain[-1], [])  # too few or too many names: say so
    elif layout.tally(first)[1] or _counts_up(first):
        raise InputError(
            f"line {first.line} ({first.text[:60]!r}) could be names or data. Set header to "
            f"{first.line} if it names the columns, or to 0 if it is data."
        )
    _check_preamble([row for row in plain if row.line < (layout.names or first).line], layout)


def _hangs_below(lower: Row, upper: Row, layout: Layout, plain: Sequence[Row]) -> bool:
    """Whether `lower` is units or a damaged row under the names `upper`, not the names itself."""
    if not layout.spans(lower) or layout.tally(upper)[0]:
        return False
    if _is_units(lower) and len(upper.filled) >= len(lower.filled):
        return True
    # A lone word, or one word repeated, is more likely a bad cell than a second header.
    doubtful = len(layout.typed) == 1 or not layout.is_full(lower)
    adjacent = {lower.line - 1, lower.line} <= {row.line for row in plain}
    return doubtful and adjacent and layout.is_full(upper)


def _check_preamble(rows: Sequence[Row], layout: Layout) -> None:
    """Refuse to pass over rows that continue this table or make up another."""
    for upper, row in pairwise(rows):
        values, words = layout.tally(row)
        named = layout.is_full(upper) and layout.spans(row) and values and not words
        if named or all(r.filled[1:] and all(map(is_value, r.filled)) for r in (upper, row)):
            raise InputError(
                f"line {row.line} ({row.text[:60]!r}) looks like data, but so does a table further "
                "down. Set header to the line of names, or list unwanted lines in skip_lines."
            )


def _counts_up(row: Row) -> bool:
    """Whether the row looks like the names 2019, 2020 or 0, 1, 2."""
    numbers = [int(cell) for cell in row.cells if cell.isdecimal() and len(cell) < 5]
    run = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return run and (numbers[0] >= 1900 or (numbers[0] == 0 and len(numbers) > 2))


def _take_header(layout: Layout, names: Row, between: Sequence[Row]) -> None:
    """Use `names`. Every later row is data, but for a row of units and rules right below."""
    if len(names.cells) < layout.width or (names.spaced and names.extent > layout.width):
        raise InputError(
            f"line {names.line} has {names.extent} names, but the rows below have {layout.width} "
            "cells. Set delimiter, set header to the line of names, or set it to 0 for none."
        )
    layout.names, layout.start = names, names.line + 1
    for row in between:
        units = _as_names(row, layout)
        if not layout.units and _is_units(units) and layout.spans(units):
            layout.units = units
        elif not _RULE.fullmatch(row.text):
            break
        layout.start = row.line + 1

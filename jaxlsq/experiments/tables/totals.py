"""Recognise a row that sums up the others, by its label or by its values."""

import math
import re
from collections.abc import Iterable

import numpy as np

from jaxlsq.experiments.tables.layout import Row

WORDS = (
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|mean|average|avg|median|min|max|std?\.? ?dev)\b"
)
LABEL = re.compile(WORDS + r"[:.]?(?: \(.*\))?", re.IGNORECASE)
_FEWEST_ROWS = 3  # above the sums; 1, 2, 3 is a common start for data


def is_labelled(row: Row) -> bool:
    return any(map(LABEL.fullmatch, row.cells))


def holds_sums(row: Row, columns: Iterable[tuple[float, np.ndarray]], rows_before: int) -> bool:
    """Whether `row`, the last, adds up the rows above it.

    Each column comes as the sum of the `rows_before` earlier rows, and the values from there on.
    """
    matches = sum(
        _agree(values[-1], earlier + total(values[:-1]))
        for earlier, values in columns
        if rows_before + len(values) > _FEWEST_ROWS
    )
    # One match may be chance, unless the row also has a gap where a label or an x belongs.
    return matches > 1 or (matches == 1 and not row.cells[0])


def total(values: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.nansum(values))


def _agree(stated: float, found: float) -> bool:
    # A spreadsheet adds before it rounds. Whole numbers must be exact, or 1, 2, 4, ... would pass.
    slack = 0 if stated.is_integer() and found.is_integer() else 1e-3
    return found != 0 and math.isfinite(found) and math.isclose(stated, found, rel_tol=slack)

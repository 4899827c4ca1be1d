"""Workbooks and NumPy arrays, which are read whole."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import IO

import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.body import Body
from jaxlsq.experiments.tables.cells import Stored, is_value
from jaxlsq.experiments.tables.columns import Column, Style, convert, elapsed, unit, without_markers
from jaxlsq.experiments.tables.layout import Row
from jaxlsq.experiments.tables.options import ReadOptions
from jaxlsq.experiments.tables.table import Key, Table, name_columns, select


def read_workbook(
    stream: IO[bytes], columns: Sequence[Key] | None, options: ReadOptions
) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets, wanted = book.sheet_names, options.sheet
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        if wanted is None:
            name = max(sheets, key=lambda title: _promise(load(title).to_python(nrows=200)))
        elif wanted in sheets:
            name = str(wanted)
        elif str(wanted).isdecimal() and 1 <= int(wanted) <= len(sheets):
            name = sheets[int(wanted) - 1]
        else:
            raise InputError(f"there is no sheet {wanted!r}. Set sheet to one of {sheets}.")
        sheet = load(name)
        grid = sheet.to_python()
    except CalamineError as error:
        raise InputError(f"this is not a workbook that can be read: {error}") from None
    numbered = enumerate(grid, 1 + (sheet.start or (0, 0))[0])
    rows = [Row(n, [_text(cell) for cell in row]) for n, row in numbered if not options.skips(n)]
    note = f"sheet {name!r}" + f" of {len(sheets)}" * (len(sheets) > 1)
    yield Body(rows, columns, options, [note]).read(rows, final=True)


def _promise(grid: Sequence[Sequence[object]]) -> tuple[int, bool]:
    """Ranks a cover sheet below one with several rows of numbers; those all tie."""
    return min(3, sum(any(is_value(_text(cell)) for cell in row) for row in grid)), bool(grid)


def _text(cell: object) -> str:
    """The cell as text, so that one set of rules finds the table; repr keeps every digit."""
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if type(cell) in (int, float):
        return Stored(repr(cell).removesuffix(".0"))
    return str(cell).strip()


def read_npy(
    stream: IO[bytes], columns: Sequence[Key] | None, options: ReadOptions
) -> Iterator[Table]:
    try:
        array = np.load(stream, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"this is not a whole .npy array of plain values: {error}") from None
    fields = array.dtype.names or ()
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"the array has shape {array.shape}. Save one with rows and columns.")
    parts = [array[field] for field in fields] or list(array.reshape(len(array), -1).T)
    names = name_columns(fields or [""] * len(parts))
    labels = select(options.text, names)
    read, units = {}, {}
    for name, index in select(columns, names).items():
        part = parts[index]
        if part.ndim > 1 or part.dtype.kind not in "biufMUS":
            problem = f"column {name!r} holds {part.dtype}{list(part.shape)}, not real numbers."
            read[name] = Column(np.full(len(part), np.nan), problem)
        elif part.dtype.kind in "US" or name in labels:
            texts = part.astype(str).tolist()
            read[name] = convert(name, texts, lambda i: f"row {i + 1}", Style("text"), options)
        elif part.dtype.kind == "M":
            times = elapsed(part.astype("datetime64[us]").astype(np.int64), options)
            read[name] = Column(np.where(np.isnat(part), np.nan, times))
            units[name] = unit(Style("date"), options)
        else:
            read[name] = Column(without_markers(part.astype(float), options))
    notes = ["NumPy array", *(f"{name!r} as {made}" for name, made in units.items())]
    yield Table(read, names, units, len(array), "", ", ".join(notes))

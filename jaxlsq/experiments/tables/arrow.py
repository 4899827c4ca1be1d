"""What pyarrow reads: Parquet, and blocks of text in which every line is a row of data."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables import totals
from jaxlsq.experiments.tables.body import SAMPLE_ROWS, Body
from jaxlsq.experiments.tables.columns import (
    Column,
    Style,
    convert,
    elapsed,
    infer_styles,
    unit,
    without_markers,
)
from jaxlsq.experiments.tables.layout import Row
from jaxlsq.experiments.tables.options import ReadOptions
from jaxlsq.experiments.tables.table import Key, Table, name_columns, select

BATCH_ROWS = 1 << 17
_IRREGULAR = re.compile(rf'\n[\s\0",;|]*?(?:\n|#|{totals.WORDS})', re.IGNORECASE)


def _floats(
    array: pa.Array, dtype: type, scale: Callable[..., np.ndarray] = np.array
) -> np.ndarray:
    # Straight from the buffers, because Array.to_numpy imports pandas.
    valid, data = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    values = scale(np.frombuffer(data, dtype, span.stop)[span]).astype(float, copy=False)
    if array.null_count:
        values[np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[span] == 0] = np.nan
    return values


def _column(
    name: str, array: pa.Array, where: Callable[[int], str], style: Style, options: ReadOptions
) -> Column:
    if array.type == pa.float64():
        return Column(without_markers(_floats(array, np.float64), options))
    if pa.types.is_timestamp(array.type):
        return Column(_floats(array, np.int64, lambda ticks: elapsed(ticks, options)))
    # Labels repeat, so convert each distinct cell once.
    encoded = array.dictionary_encode(null_encoding="encode")
    codes = np.from_dlpack(encoded.indices).astype(int)
    texts = [(text or "").strip() for text in encoded.dictionary.to_pylist()]
    distinct = convert(name, texts, lambda i: where(int(np.argmax(codes == i))), style, options)
    return Column(distinct.values[codes], distinct.problem, distinct.not_numeric)


def read_regular(block: str, first: int, delimiter: str, body: Body) -> Table | None:
    """The block's table, or None if any line in it needs a closer look."""
    options, layout, styles = body.options, body.layout, body.styles
    if delimiter == " " and '"' not in block:
        block = "\n".join(["\t".join(line.split()) for line in block.split("\n")])
        delimiter = "\t"
    elif " " in block and '"' not in block:
        block = block.replace(delimiter + " ", delimiter)  # pyarrow trims only numbers
    data = block.encode()
    n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10)) + (block[-1:] != "\n")
    last = block[block.rfind("\n", 0, -1) + 1 :].split(delimiter)
    last_row = Row(0, [cell.strip(' "\n') for cell in last])
    if (
        body.footer
        or not layout.spans(last_row)
        or layout.is_prose(last_row)
        or not delimiter.isascii()
        or ('"' in block and (delimiter == " " or f'{delimiter} "' in block))
        or any(span.start < first + n_lines and first < span.stop for span in options.skipped)
    ):
        return None
    # The first column is always read: if it is all values, no line is a comment or a total.
    wanted = dict.fromkeys([0, *body.chosen.values()])
    decimal = "," if any(styles[index].decimal == "," for index in wanted) else "."
    types = {f"f{i}": _type(styles[i], last_row.cells[i], decimal) for i in wanted}
    if len(last) > layout.width and last_row.cells[-1] == "":  # trailing separators
        types |= {f"f{index}": pa.null() for index in range(layout.width, len(last))}
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(column_names=[f"f{index}" for index in range(len(last))]),
            pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values='"' in block),
            pa.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(layout.missing),
                decimal_point=decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lead = table["f0"]
    unsure = lead.type == pa.string() or lead.null_count
    if table.num_rows != n_lines or (unsure and _IRREGULAR.search("\n" + block)):
        return None
    columns = {}
    for name, index in body.chosen.items():
        array = table[f"f{index}"].combine_chunks()
        columns[name] = _column(name, array, lambda i: f"line {first + i}", styles[index], options)
    return body.table(columns, n_lines)


def _type(style: Style, example: str, decimal: str) -> pa.DataType:
    """The type in which pyarrow reads the column just as `convert` would."""
    if style == Style("number", decimal) or style == Style(
        "number", decimal, "." if decimal == "," else ","
    ):
        return pa.float64()
    if style.kind == "date" and re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]{5,15})?Z?", example):
        return pa.timestamp("us", "UTC" if example.endswith("Z") else None)
    return pa.string()


def read_parquet(
    stream: IO[bytes], columns: Sequence[Key] | None, options: ReadOptions
) -> Iterator[Table]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        stored = file.schema_arrow.names
        names = name_columns(stored)
        fields = {name: stored[index] for name, index in select(columns, names).items()}
        styles = dict.fromkeys(select(options.text, names), Style("text"))
        done = 0
        for batch in file.iter_batches(BATCH_ROWS, columns=list(fields.values())):
            read = {n: _stored(n, batch[f], done, styles, options) for n, f in fields.items()}
            units = {n: u for n in read if n in styles and (u := unit(styles[n], options))}
            notes = ["Parquet", *(f"{name!r} as {made}" for name, made in units.items())]
            yield Table(read, names, units, batch.num_rows, "", ", ".join(notes))
            done += batch.num_rows
    except pa.ArrowException as error:
        raise InputError(f"this Parquet file cannot be read: {error}") from None


def _stored(
    name: str, array: pa.Array, done: int, styles: dict[str, Style], options: ReadOptions
) -> Column:
    """A Parquet column. Its style is added to `styles` the first time."""
    kind, types = array.type, pa.types
    try:
        if styles.get(name) == Style("text"):
            array = array.cast(pa.string())
        elif types.is_timestamp(kind) or types.is_date(kind):
            array, styles[name] = array.cast(pa.timestamp("us"), safe=False), Style("date")
        elif types.is_duration(kind):
            ticks = array.cast(pa.duration("us"), safe=False)
            styles[name] = Style("clock")
            return Column(_floats(ticks, np.int64, lambda microseconds: microseconds / 1e6))
        elif types.is_integer(kind) or types.is_floating(kind):
            array, styles[name] = array.cast(pa.float64(), safe=False), Style("number")
        else:
            array = array.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return Column(np.full(len(array), np.nan), f"column {name!r} holds {kind}, not numbers.")
    if name not in styles:
        sample = [(text or "").strip() for text in array[:SAMPLE_ROWS].to_pylist()]
        # Text stays text unless it is dates: whoever wrote the file chose the type.
        style = infer_styles([sample], options)[0]
        labels = style.kind == "number" and not types.is_decimal(kind)
        styles[name] = Style("text") if labels else style
    return _column(name, array, lambda i: f"row {done + i + 1}", styles[name], options)

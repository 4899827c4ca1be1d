"""Sort the rows below the header into data and everything else, and account for the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables import totals
from jaxlsq.experiments.tables.columns import Column, Style, convert, infer_styles, unit
from jaxlsq.experiments.tables.layout import Row, find_layout
from jaxlsq.experiments.tables.options import ReadOptions
from jaxlsq.experiments.tables.table import Key, Table, name_columns, select

SAMPLE_ROWS = 2000


class Body:
    """Turns successive batches of a file's rows into tables."""

    def __init__(
        self,
        head: Sequence[Row],
        columns: Sequence[Key] | None,
        options: ReadOptions,
        notes: Sequence[str],
        delimiter: str = "",
    ) -> None:
        head = [row for row in head if any(row.cells)][:SAMPLE_ROWS]
        self.options = options
        self.layout = layout = find_layout(head, options)
        data = [
            row.cells[: layout.width]
            for row in head
            if row.line >= layout.start and layout.spans(row)
            if not (layout.is_comment(row) or layout.is_prose(row))
        ]
        if not any(row.line >= layout.start for row in head):
            raise InputError("there are no rows of data.")
        blank = [""] * layout.width
        self.names = name_columns((layout.names.cells if layout.names else blank)[: layout.width])
        self.chosen = select(columns, self.names)
        samples = list(zip(*data, strict=True)) or [()] * layout.width
        self.styles = infer_styles(samples, options, semicolons=delimiter == ";")
        for index in select(options.text, self.names).values():
            self.styles[index] = Style("text")
        self.units: dict[str, str] = {}
        self.notes = [*notes, *self._describe_top(head)]
        for name, index in self.chosen.items():
            self._describe_column(name, index)
        self.footer: list[Row] = []  # the first line of prose since the last row of data
        self.ignored: Counter[str] = Counter()
        self.n_rows = 0
        self.sums = {n: 0.0 for n, i in self.chosen.items() if self.styles[i].kind == "number"}

    def _describe_top(self, head: Sequence[Row]) -> Iterable[str]:
        names, units = self.layout.names, self.layout.units
        yield f"names on line {names.line}" if names else "no header"
        if units:
            yield f"units on line {units.line}"
        if head[0].line < (top := names.line if names else self.layout.start):
            yield f"preamble above line {top} ignored"
        if self.options.skipped:
            yield f"lines {self.options.skip_lines} skipped"

    def _describe_column(self, name: str, index: int) -> None:
        style, units = self.styles[index], self.layout.units
        if made := unit(style, self.options):
            self.units[name] = made
            self.notes.append(f"{name!r} as {made}" + f" ({style.order})" * bool(style.order))
        elif units and index < units.extent and units.cells[index] not in self.layout.missing:
            self.units[name] = re.sub(r"^[(\[](.*)[)\]]$", r"\1", units.cells[index])
        if style.kind == "number" and style.decimal == ",":
            self.notes.append("decimal comma")
        if style.kind == "number" and style.thousands:
            self.notes.append(f"{style.thousands!r} between thousands")

    def read(self, rows: Iterable[Row], final: bool) -> Table:
        """The table of these rows; `final` says that they end the file."""
        data = [row for row in rows if self._is_data(row)]
        columns = self._converted(data)
        if (
            final
            and data
            and self._is_summary(data[-1], columns)
            and not self._keep_total(data[-1])
        ):
            data.pop()
            columns = self._converted(data)
        return self.table(columns, len(data))

    def _converted(self, data: Sequence[Row]) -> dict[str, Column]:
        def where(index: int) -> str:
            return f"line {data[index].line}"

        return {
            name: convert(
                name, [row.cells[at] for row in data], where, self.styles[at], self.options
            )
            for name, at in self.chosen.items()
        }

    def _is_summary(self, last: Row, columns: dict[str, Column]) -> bool:
        sums = [(earlier, columns[name].values) for name, earlier in self.sums.items()]
        return totals.is_labelled(last) or totals.holds_sums(last, sums, self.n_rows)

    def table(self, columns: dict[str, Column], n_rows: int) -> Table:
        """The next rows of the file, which are counted here."""
        self.n_rows += n_rows
        for name in self.sums:
            self.sums[name] += totals.total(columns[name].values)
        notes = [*dict.fromkeys(self.notes), *(f"{k}: {n}" for k, n in self.ignored.items())]
        notes += [f"footer from line {row.line} ignored" for row in self.footer]
        return Table(columns, self.names, self.units, n_rows, "", ", ".join(notes))

    def _is_data(self, row: Row) -> bool:
        layout = self.layout
        if row.line < layout.start or not any(row.cells):
            return False
        if layout.is_comment(row):
            self.ignored["comment lines ignored"] += 1
            return False
        first = row.cells[0] or row.filled[0]
        if totals.LABEL.fullmatch(first) and layout.tally(row)[0] and not self._keep_total(row):
            return False
        if not first[0].isdigit() and layout.is_prose(row):
            self.footer = self.footer or [row]
            return False
        if self.footer:
            line = self.footer[0].line
            raise InputError(
                f"line {line} ({self.footer[0].text[:60]!r}) interrupts the data. Set skip_lines "
                f"to {line} to leave it out, or to '{line}-' to end the table there."
            )
        if not layout.spans(row):
            raise InputError(
                f"line {row.line} ({row.text[:60]!r}) has {row.extent} cells, but the table has "
                f"{layout.width} columns. Correct it, set delimiter, or list it in skip_lines."
            )
        return True

    def _keep_total(self, row: Row) -> bool:
        if self.options.totals is None:
            raise InputError(
                f"line {row.line} ({row.text[:60]!r}) looks like a summary of other rows. "
                "Set totals to drop to leave such rows out, or to keep if they are data."
            )
        if self.options.totals == "drop":
            self.ignored["summary rows dropped"] += 1
        return self.options.totals == "keep"

"""Delimited and whitespace-separated text, a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO

import charset_normalizer

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.body import Body
from jaxlsq.experiments.tables.cells import is_value
from jaxlsq.experiments.tables.layout import Row
from jaxlsq.experiments.tables.options import DELIMITERS, ReadOptions
from jaxlsq.experiments.tables.table import Key, Table

HEAD_SIZE = 1 << 17
BLOCK_SIZE = 1 << 22
TAIL_SIZE = 1 << 12
_PADDING = " \t\0\x1a\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}"
# Signs, in a cell that is not a value, that its line was split at the wrong character.
_WRONG_SPLIT = {",": r"\d[;\t|]|[;\t|]-?\d|^[-\d.eE+]+ +[-\d. eE+]+$", " ": "[,;|]"}


def read_text(
    stream: IO[bytes], columns: Sequence[Key] | None, options: ReadOptions
) -> Iterator[Table]:
    encoding = options.encoding or _encoding(stream)
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise InputError(f"encoding {encoding!r} is unknown. Try utf-8 or cp1252.") from None
    block = _read_block(text, HEAD_SIZE)
    delimiter = options.separator or _delimiter(block, options)
    named = {mark: name for name, mark in DELIMITERS.items()}.get(delimiter, repr(delimiter))
    rows = list(split(block, 1, delimiter, options))
    body = Body(rows, columns, options, [f"{named}-separated", encoding], delimiter)
    line, blocks = 1 + block.count("\n"), _later_blocks(text)
    following = next(blocks, "")
    yield body.read(rows, final=not following)
    while block := following:
        # Imported here because a small file is read in less time than pyarrow takes to load.
        from jaxlsq.experiments.tables.arrow import read_regular

        following = next(blocks, "")
        table = read_regular(block, line, delimiter, body) if following else None
        if table is not None:
            yield table
            line += table.n_rows
        else:
            yield body.read(split(block, line, delimiter, options), final=not following)
            line += block.count("\n")


def _later_blocks(text: IO[str]) -> Iterator[str]:
    """The file's last lines, where footers and totals are, make a short block of their own."""
    block = _read_block(text, BLOCK_SIZE)
    while len(following := _read_block(text, BLOCK_SIZE)) > TAIL_SIZE:
        yield block
        block = following
    block += following
    cut = block.rfind("\n", 0, -TAIL_SIZE) + 1
    if block.count('"', cut) % 2:  # inside a quoted cell
        cut = 0
    yield from filter(None, (block[:cut], block[cut:]))


def _encoding(stream: IO[bytes]) -> str:
    head = stream.read(HEAD_SIZE + 1)
    stream.seek(0)
    if len(head) > HEAD_SIZE:  # end the sample between two characters
        head = head[: next((i for i in range(HEAD_SIZE, 0, -4) if head[i] < 128), HEAD_SIZE)]
    # A table has too few letters to tell code pages apart, so only the usual ones compete.
    usual = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
    match = charset_normalizer.from_bytes(head, cp_isolation=usual).best()
    if match is None:
        raise InputError("this is not a known kind of table. If it is text, set encoding.")
    return match.encoding.replace("_", "-")


def _read_block(text: IO[str], size: int) -> str:
    """About `size` characters, up to the end of a line that is not inside quotes."""
    block = text.read(size) + text.readline()
    is_open = '"' in block and block.count('"') % 2
    rest: list[str] = []
    while is_open and len(rest) < 1000 and (line := text.readline()):  # an inch mark never closes
        rest.append(line)
        is_open ^= line.count('"') % 2
    return block + "".join(rest)


def _delimiter(block: str, options: ReadOptions) -> str:
    """The separator that uncovers the most values, with a preference for the rarer marks."""
    if stated := re.match(r'\ufeff?"?sep=(.)"?\n', block):
        return stated[1]
    numbered = enumerate(block.split("\n"), 1)
    lines = [s for n, s in numbered if s.strip() and s[0] != "#" and not options.skips(n)]
    sample = lines[:: 1 + len(lines) // 100]
    scores = dict.fromkeys(DELIMITERS.values(), 0)
    for mark in scores:
        for line in (line for line in sample if mark in line or mark == " "):
            cells = [cell.strip() for cell in _cells(line, mark)]
            words = [cell for cell in cells if not is_value(cell)]
            wrong = mark in _WRONG_SPLIT and any(re.search(_WRONG_SPLIT[mark], w) for w in words)
            if not wrong and (len(cells) > 1 or mark == " "):
                scores[mark] += len(cells) - len(words)
    if not any(scores.values()):
        return next((mark for mark in "\t;|" if lines and mark in lines[0]), ",")
    if all(is_value(line.strip()) for line in lines[1:] or lines) and "," not in lines[0]:
        return "\t"  # one column, whose name may hold spaces and whose numbers commas
    return next(mark for mark, score in scores.items() if 2 * score >= max(scores.values()))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def split(block: str, first: int, delimiter: str, options: ReadOptions) -> Iterator[Row]:
    """The rows of a block whose first line has the number `first`."""
    lines = block.removeprefix("\N{BYTE ORDER MARK}").split("\n")
    if options.skipped:
        lines = ["" if options.skips(n) else line for n, line in enumerate(lines, first)]
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # A quote in a comment need not be closed.
    lines = [
        (s.replace('"', "") if s[:2] == "# " and s.count('"') % 2 else s) + "\n" for s in lines
    ]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # An unclosed quote would swallow the rows after it; strict mode notices.
                record = lines[done : reader.line_num]
                list(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
            spaced = lines[done].strip() if delimiter == " " else ""
            yield Row(first + done, [cell.strip(_PADDING) for cell in cells], spaced)
            done = reader.line_num
    except csv.Error:
        raise InputError(
            f"line {first + done} opens a quote that is not closed. "
            "Correct it, or list the line in skip_lines."
        ) from None

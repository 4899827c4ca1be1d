"""Open a file, tell its format by its first bytes, and hand out its rows."""

import difflib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import IO, Any

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables.binary import read_npy, read_workbook
from jaxlsq.experiments.tables.delimited import read_text
from jaxlsq.experiments.tables.options import ReadOptions
from jaxlsq.experiments.tables.table import Key, Table, join


def read_table(
    path: str | os.PathLike[str], columns: Sequence[Key] | None = None, **options: Any
) -> Table:
    """Read delimited text, a workbook, Parquet or `.npy`; the path "-" is standard input.

    `columns` selects by name or by position from 1. `options` are the fields of `ReadOptions`.
    """
    return join(list(_chunks(path, columns, options)))


def read_chunks(
    path: str | os.PathLike[str], columns: Sequence[Key] | None = None, **options: Any
) -> Iterator[Table]:
    """The rows of `read_table` as successive tables, in bounded memory for text and Parquet."""
    return (chunk for chunk in _chunks(path, columns, options) if chunk.n_rows)


def _chunks(
    path: str | os.PathLike[str], columns: Sequence[Key] | None, options: dict[str, Any]
) -> Iterator[Table]:
    known = [field.name for field in fields(ReadOptions)]
    for name in options.keys() - known:
        near = difflib.get_close_matches(name, known) or known
        raise InputError(f"{name} is not an option for reading. Try {', '.join(near)}.")
    settings = ReadOptions(**{name: value for name, value in options.items() if value is not None})
    keys = [columns] if isinstance(columns, str | int) else columns
    source = "standard input" if os.fspath(path) == "-" else os.fspath(path)
    for chunk in _named_errors(path, source, keys, settings):
        chunk = replace(chunk, source=source)
        if keys is not None:
            dict(chunk)  # selecting a column is using it, so raise its problem now
        yield chunk


def _named_errors(
    path: str | os.PathLike[str], source: str, keys: Sequence[Key] | None, options: ReadOptions
) -> Iterator[Table]:
    try:
        with ExitStack() as stack:
            n_rows = 0
            for chunk in _read(_open(path, stack), keys, options):
                n_rows += chunk.n_rows
                yield chunk
            if not n_rows:
                raise InputError("there are no rows of data.")
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{source}: {error}. Set encoding, for example to cp1252.") from None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from None


def _open(path: str | os.PathLike[str], stack: ExitStack) -> IO[bytes]:
    piped = os.fspath(path) == "-"
    stream = sys.stdin.buffer if piped else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    if not piped and stream.seekable():
        return stream
    # Every reader needs to go back to the start, which a pipe cannot.
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _read(stream: IO[bytes], keys: Sequence[Key] | None, options: ReadOptions) -> Iterator[Table]:
    # Not by extension: instruments give tab-separated text the name .xls.
    magic = stream.read(6)
    stream.seek(0)
    if magic.startswith(b"PAR1\x15"):
        from jaxlsq.experiments.tables.arrow import read_parquet

        return read_parquet(stream, keys, options)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(stream, keys, options)
    return (read_npy if magic == b"\x93NUMPY" else read_text)(stream, keys, options)

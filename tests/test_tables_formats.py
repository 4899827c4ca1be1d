"""Workbooks, Parquet, NumPy arrays, and text that is read in blocks."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables import arrow, delimited, read_chunks, read_table

N = 600
X = np.random.default_rng(0).normal(size=N) * 10.0 ** np.arange(-N // 2, N // 2)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a short file span many blocks; the list says which of them pyarrow read."""
    monkeypatch.setattr(delimited, "HEAD_SIZE", 1000)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(delimited, "TAIL_SIZE", 300)
    taken, read_regular = [], arrow.read_regular

    def spy(*args):
        table = read_regular(*args)
        taken.append(table is not None)
        return table

    monkeypatch.setattr(arrow, "read_regular", spy)
    return taken


def write_log(path, delimiter=",", decimal=".", end="", replace=None):
    """Line i + 2 holds X[i], hour i of 2024, a label and i."""
    rows = [["x", "t", "site", "i"]]
    for i, x in enumerate(X.tolist()):
        moment = datetime(2024, 1, 1) + timedelta(hours=i)
        rows.append([repr(x).replace(".", decimal), moment.isoformat(), "ab"[i % 2], str(i)])
    lines = {n: delimiter.join(row) + end for n, row in enumerate(rows, 1)} | (replace or {})
    path.write_text("\n".join(lines.values()) + "\n")
    return path


@pytest.mark.parametrize(
    "form", [(",", "."), (", ", "."), (";", ","), ("   ", "."), ("\t", ".", "\t")], ids=repr
)
def test_blocks_give_exact_values(tmp_path, small_blocks, form):
    path = write_log(tmp_path / "log.csv", *form)
    options = {"date_unit": "hours", "date_origin": "2024-01-01"}
    table, chunks = read_table(path, **options), list(read_chunks(path, None, **options))
    assert len(chunks) > 10
    assert all(small_blocks)
    for name, expected in {"x": X, "t": np.arange(N), "site": ["a", "b"] * (N // 2)}.items():
        assert_array_equal(table[name], expected)
        assert_array_equal(np.concatenate([chunk[name] for chunk in chunks]), expected)


def test_irregular_lines_deep_in_a_file(tmp_path, small_blocks):
    changes = {
        100: "",
        200: "# paused,,,",
        300: ",,,",
        400: '#N/A,,"two\nlines",398',
        500: "1D+02,,a,NA",
        N + 2: "End of log,,,",
    }
    table = read_table(write_log(tmp_path / "log.csv", replace=changes))
    x, i = X.copy(), np.arange(N, dtype=float)
    x[398], x[498], i[498] = np.nan, 100, np.nan
    assert_array_equal(table["x"], np.delete(x, [98, 198, 298]))
    assert_array_equal(table["i"], np.delete(i, [98, 198, 298]))
    assert f"footer from line {N + 3} ignored" in table.description


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2024-01-01,a,oops", "line 400: 'oops' in column 'i'"),
        ('1,2024-01-01,a,"1,250"', "line 400: '1,250'.*decimal"),
        ("1,03/04/2024,a,1", "line 400: '03/04/2024'.*date_order"),
        ("1,2024-01-01,a", "line 400.*3 cells"),
        ("1,2024-01-01,a,1,9", "line 400.*5 cells"),
        (",,Subtotal,12", "line 400.*totals"),
        ("Second run", "line 400.*interrupts"),
    ],
)
def test_chunks_and_whole_file_raise_the_same_error(tmp_path, small_blocks, line, message):
    path = write_log(tmp_path / "log.csv", replace={400: line})
    with pytest.raises(InputError, match=message) as whole:
        read_table(path, ["t", "i"])
    with pytest.raises(InputError) as chunked:
        list(read_chunks(path, ["t", "i"]))
    assert str(whole.value) == str(chunked.value)
    assert_array_equal(read_table(path, ["i"], skip_lines=[400])["i"], np.delete(np.arange(N), 398))


def test_sums_are_noticed_across_blocks(tmp_path, small_blocks):
    rows = np.arange(2 * N).reshape(N, 2) / 4
    np.savetxt(path := tmp_path / "log.csv", [*rows, rows.sum(axis=0)], delimiter=",")
    with pytest.raises(InputError, match=f"line {N + 1}.*totals"):
        list(read_chunks(path))
    assert_array_equal(read_table(path, totals="drop")[2], rows[:, 1])
    assert all(small_blocks)


@pytest.mark.filterwarnings("error")
def test_workbook_with_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported", date(2024, 1, 1)])
    sheet = book.create_sheet("Run")
    sheet["B2"] = "Spring calibration"
    sheet.append([None, "Rate", 0.02])
    sheet.append([None, "day", "load", "note"])
    sheet.append([None, date(1970, 1, 2), 1.234, "fine"])
    sheet.append([None, datetime(1970, 1, 3, 12), "#DIV/0!", None])
    sheet.append([None, date(1970, 1, 4), 1e-20, "fine"])
    other = book.create_sheet("Other")
    for row in [None], ["x", "y"], [1, 2], [2, "oops"]:
        other.append(row)
    book.save(path := tmp_path / "book.xlsx")

    table = read_table(path, decimal=",")  # stored numbers have no decimal mark
    assert_array_equal(table["day"], [1, 2.5, 3])
    assert_array_equal(table["load"], [1.234, np.nan, 1e-20])
    assert table["note"].tolist() == ["fine", None, "fine"]
    assert "sheet 'Run' of 3, names on line 4" in table.description
    with pytest.raises(InputError, match="line 4: 'oops'"):
        read_table(path, ["y"], sheet=3)
    with pytest.raises(InputError, match="no sheet 'Rum'"):
        read_table(path, sheet="Rum")


def test_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_ROWS", 2)
    columns = {
        "n": [1, None, 3],
        "t": [datetime(1970, 1, 2, 12, tzinfo=UTC), None, datetime(1970, 1, 1, tzinfo=UTC)],
        "d": [date(1970, 1, 3)] * 3,
        "wait": [timedelta(minutes=1), None, timedelta(seconds=0.5)],
        "price": [Decimal("1.250"), None, Decimal("0.100")],
        "ok": [True, False, None],
        "site": pa.array(["007", None, "b"]).dictionary_encode(),
        "nested": [[1], [2], [3]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "data.parquet")
    table = read_table(path)
    assert_array_equal(table["n"], [1, np.nan, 3])
    assert_array_equal(table["t"], [1.5, np.nan, 0])
    assert_array_equal(table["d"], [2, 2, 2])
    assert_array_equal(table["wait"], [60, np.nan, 0.5])
    assert_array_equal(table["price"], [1.25, np.nan, 0.1])
    assert_array_equal(table["ok"], [1, 0, np.nan])
    assert table["site"].tolist() == ["007", None, "b"]
    with pytest.raises(InputError, match="'nested' holds list"):
        table["nested"]
    assert [chunk.n_rows for chunk in read_chunks(path, ["n"])] == [2, 1]


def test_npy(tmp_path):
    np.save(path := tmp_path / "data.npy", [[1, 2], [3, 4]])
    assert_array_equal(read_table(path)[2], [2, 4])
    np.save(path, np.array([(1.5, "a", "1970-01-03")], [("x", "f4"), ("g", "U1"), ("t", "M8[D]")]))
    assert [column[0] for column in read_table(path).values()] == [1.5, "a", 2]
    np.save(path, [1j])
    with pytest.raises(InputError, match="not real numbers"):
        read_table(path, [1])


def test_pickles_are_refused(tmp_path):
    np.save(path := tmp_path / "data.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="plain values"):
        read_table(path)


@pytest.mark.parametrize("start", [b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x93NUMPY"])
def test_damaged_files_are_refused(tmp_path, start):
    (path := tmp_path / "data").write_bytes(start + b"cut short")
    with pytest.raises(InputError):
        read_table(path)

"""Finding and reading the table in text files."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxlsq.errors import InputError
from jaxlsq.experiments.tables import read_table

FILES = Path(__file__).parent / "data" / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text(encoding="utf-8"))
NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        path = tmp_path / "data.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns or None, **options)

    return read


def as_lists(table):
    return {name: values.tolist() for name, values in table.items()}


@pytest.mark.parametrize("case", EXPECTED["files"], ids=lambda case: case["file"])
def test_reference_layouts_give_the_same_line(case):
    table = read_table(FILES / case["file"])
    x, y = table.numbers(case["x"]), table.numbers(case["y"])
    assert len(table) == 3
    assert table.n_rows == EXPECTED["n_rows"]
    assert np.polyfit(x, y, 1) == pytest.approx([EXPECTED["slope"], EXPECTED["intercept"]], 1e-11)


@pytest.mark.parametrize(
    "content",
    [
        "x,y\r1.5,2\r3,-4",
        '\ufeff"x","y"\n"1.5","2"\n"3","\N{MINUS SIGN}4"\n',
        "sep=;\nx;y\n1,5;2\n3;-4\n;\n;\n",
        "x y\n1,5 2\n3,0 -4\n",
        "x|y\n1.5|2\n  \n3|-4\n",
        "% x y\n1.5 2\n3 -4\n",
        '# a "remark\n# columns: x y\n1.5 2\n3 -4\n',
        "x y\n--- ---\n1.5 2\n3 -4\n",
        "x,y\n# first run\n1.5,2\n# second run\n3,-4\n",
        "x,y\n-,-\n1.5,2\n3,-4\n",
        "x,y\nm/s,kPa\n1.5,2\n3,-4\n",
        "Operator,Ada\nRate,0.02\nx,y\n1.5,2\n3,-4\nEnd of run\n",
        "Inputs,\nx,y\n1.5,2\n3,-4\n",
        "```\nx,y\n1.5,2\n3,-4\n```\n",
    ],
)
def test_layouts_of_one_table(read, content):
    assert as_lists(read(content)) == {"x": [1.5, 3], "y": [2, -4]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Load (N)\n1,5\n2,25\n", {"Load (N)": [1.5, 2.25]}),
        ("Load (N) Gap (mm)\n1 2\n", {"Load (N)": [1], "Gap (mm)": [2]}),
        ("Load A   Gap B\n1 2\n", {"Load A": [1], "Gap B": [2]}),
        ("x,x,\n1,2,3\n", {"x (1)": [1], "x (2)": [2], "3": [3]}),
        ("a,1\nb,2\n", {"1": ["a", "b"], "2": [1, 2]}),
        ("id,y\n#1,2\n#2,3\n", {"id": ["#1", "#2"], "y": [2, 3]}),
        ("Rate,0.02\nGain,3\n\ng,y\na,1\nb,2\n", {"g": ["a", "b"], "y": [1, 2]}),
        ('g,y\n"a,\nb",1\nNA,2\n,3\n', {"g": ["a,\nb", "NA", None], "y": [1, 2, 3]}),
        ("Rate,0.02\nm,V\n1,2\n3,4\n", {"m": [1, 3], "V": [2, 4]}),
        ("city\nOslo\nLima\n", {"city": ["Oslo", "Lima"]}),
        ("x,ok\n1,TRUE\n2,false\n", {"x": [1, 2], "ok": [1, 0]}),
        ('x,n\n1,"1,250"\n2,"1,250,000"\n', {"x": [1, 2], "n": [1250, 1250000]}),
        ("x;n\n0,5;1,250\n2;3,500\n", {"x": [0.5, 2], "n": [1.25, 3.5]}),
        ("x;n\n1;1.234,5\n2;1\xa0250\n", {"x": [1, 2], "n": [1234.5, 1250]}),
    ],
)
def test_names_labels_and_numbers(read, content, expected):
    assert as_lists(read(content)) == expected


def test_missing_cells_keep_their_rows(read):
    table = read("x,y\nNA,NA\n#DIV/0!,2\n3,\n-999.0,lost\n5,6\n", missing=[-999, "lost"])
    assert_array_equal(table["x"], [NAN, NAN, 3, NAN, 5])
    assert_array_equal(table["y"], [NAN, 2, NAN, NAN, 6])


@pytest.mark.parametrize(
    ("content", "message", "options", "y"),
    [
        ('x,y\n1,"1,250"\n', "line 2: '1,250'.*decimal", {"decimal": ","}, [1.25]),
        ('x,y\n0.5,"1,250"\n', "line 2: '1,250'.*decimal", {"thousands": ","}, [1250]),
        ("x;y\n0,5;1.250\n", "line 2: '1.250'.*decimal", {"decimal": ","}, [1250]),
        ("x,y\n1,03/04/1970\n", "line 2: '03/04/1970'.*date_order", {"date_order": "dmy"}, [92]),
        ("x,y\n1,03/04/1970\n", "line 2: '03/04/1970'.*date_order", {"date_order": "mdy"}, [62]),
        ("x,y\na,1\nb,2\nTotal,3\n", "line 4.*Total.*totals", {"totals": "drop"}, [1, 2]),
        ("y,g\n1,a\n2,b\n3,Total\n", "line 4.*Total.*totals", {"totals": "keep"}, [1, 2, 3]),
        (
            "g,y\na,1.11\nb,2.22\nc,3.33\n,6.661\n",
            "line 5.*totals",
            {"totals": "drop"},
            [1.11, 2.22, 3.33],
        ),
        ("x,y\n1,2\n2,oops\n", "line 3: 'oops'.*missing", {"missing": "oops"}, [2, NAN]),
        ("x,y\na,oops\nb,2\nc,3\n", "line 2: 'oops'.*skip_lines", {"skip_lines": [2]}, [2, 3]),
        ("x,y\nERR,ERR\n1,2\n", "line 2: 'ERR'", {"missing": ["ERR"]}, [NAN, 2]),
        ("x,y\n1,(2.5)\n3,4\n5,6\n", r"line 2: '\(2.5\)'", {"skip_lines": 2}, [4, 6]),
        ("x,y\n1,5%\n2,6%\n", "line 2: '5%'.*text", {"text": "y"}, ["5%", "6%"]),
        ("x,y\n1,2\n3\n4,5\n", "line 3.*2 columns.*skip_lines", {"skip_lines": "3"}, [2, 5]),
        ("x,y\n1,2\nRun two\n4,5\n", "line 3.*interrupts", {"skip_lines": "3-"}, [2]),
        ('x,y\n1,2\n"3,4\n5,6\n', "line 3 opens a quote", {"skip_lines": "3"}, [2, 6]),
        ("y,400,500\n1,2,3\n", "line 1.*header to 1", {"header": 1}, [1]),
        ("y,2019,2020\na,1.5,2\n", "line 1.*header to 1", {"header": 1}, ["a"]),
        ("a,b\n1,2\n3,4\nx,y,z\n1,2,3\n4,5,6\n", "line 3.*header", {"header": 4}, [2, 5]),
        ("g,y\na,1\n\nc,bad\nd,3\n", "line 2.*header", {"skip_lines": "4"}, [1, 3]),
    ],
)
def test_ambiguity_names_the_line_and_the_option_that_settles_it(
    read, content, message, options, y
):
    with pytest.raises(InputError, match=message):
        read(content, "y")
    assert_array_equal(read(content, "y", **options)["y"], y)


def test_a_last_row_of_sums_needs_no_label(read):
    content = "x,y\n1,2\n2,4\n3,7\n6,13\n"
    with pytest.raises(InputError, match=r"line 5.*totals"):
        read(content)
    assert read(content, totals="drop")["y"].tolist() == [2, 4, 7]
    assert read(content, totals="keep")["y"].tolist() == [2, 4, 7, 13]


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 2), (2, 4), (3, 6)],
        [(1, 5), (2, 1), (3, 4), (6, 9)],
        [(0, 0)] * 5,
        [(2**k, 8 * 2**k) for k in range(20)],
    ],
    ids=["too few rows", "one column by chance", "zeros", "doubling"],
)
def test_data_that_resembles_sums_is_data(read, rows):
    assert read("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)).n_rows == len(rows)


def test_a_bad_column_matters_only_when_used(read):
    table = read("x,y,site\n1,2,7a\n3,oops,north\n")
    assert table["x"].tolist() == [1, 3]
    assert "y" in table
    with pytest.raises(InputError, match="line 3: 'oops' in column 'y'"):
        table["y"]
    with pytest.raises(InputError, match="line 2: '7a' in column 'site' is not a number"):
        table.numbers("site")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 18:00",
        "2024-01-31T20:00:00+02:00",
        "2024/01/31 18:00:00.0",
        "31.01.2024 18:00",
        "1/31/24 6:00 PM",
        "31 Jan 2024 18:00",
        "January 31, 2024 6:00 pm",
    ],
)
def test_dates_have_a_stated_unit_and_origin(read, cell):
    content = f"t\ty\n{cell}\t1\n"
    assert read(content)["t"].tolist() == [19753.75]
    table = read(content, date_unit="hours", date_origin="2024-01-31")
    assert table["t"].tolist() == [18]
    assert table.units == {"t": "hours since 2024-01-31"}
    assert "'t' as hours since 2024-01-31" in table.description


def test_times_of_day_are_seconds(read):
    assert read("t,y\n00:01:30.5,1\n12:00,2\n")["t"].tolist() == [90.5, 43200]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("n_rows", [1, 15_000])
def test_encodings(read, encoding, n_rows):
    table = read(("Größe (µm),site\n" + "1.5,Zürich\n" * n_rows).encode(encoding))
    assert as_lists(table) == {"Größe (µm)": [1.5] * n_rows, "site": ["Zürich"] * n_rows}


def test_another_encoding_can_be_named(read):
    assert list(read("Время,y\n1,2\n".encode("cp1251"), encoding="cp1251")) == ["Время", "y"]


def test_columns_by_name_or_position(read):
    table = read("load,Gap µm,1\n1,2,3\n", 2, "1", header=1)
    assert as_lists(table) == {"Gap µm": [2], "1": [3]}
    assert table.resolve("gap \N{GREEK SMALL LETTER MU}m") == table.resolve("2") == "Gap µm"
    assert table.resolve(1) == "load"
    assert table.get("absent") is None
    with pytest.raises(InputError, match="Did you mean 'load'"):
        table.resolve("laod")
    with pytest.raises(InputError, match="no column 0"):
        table.resolve(0)
    with pytest.raises(ValueError, match="read-only"):
        table["1"][0] = 0


def test_description_units_and_data_frame():
    table = read_table(FILES / "units_row.tsv")
    assert table.units == {"Load A": "N", "Stretch B": "mm", "Temp": "C"}
    assert table.to_pandas()["Load A"].sum() == 25
    assert read_table(FILES / "footer.txt").description.endswith(
        "8 rows, 3 columns; tab-separated, utf-8, no header, preamble above line 4 ignored, "
        "decimal comma, footer from line 12 ignored"
    )


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,2\n")))
    assert as_lists(read_table("-")) == {"x": [1], "y": [2]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("x,y\n", {}, "no rows"),
        ("# only\n# comments\n", {}, "no rows"),
        (bytes(range(256)), {}, "not a known kind of table"),
        (b"x\n\xff\n", {"encoding": "utf-8"}, "Set encoding"),
        ("x\n1\n", {"encoding": "klingon"}, "encoding 'klingon'"),
        ("x\n1\n", {"decimals": ","}, "Try decimal"),
        ("x\n1\n", {"date_order": "dym"}, "date_order is 'dym'"),
        ("x\n1\n", {"date_origin": "May"}, "date_origin must"),
        ("x\n1\n", {"skip_lines": "a-b"}, "skip_lines has"),
        ("x\n1\n", {"delimiter": "::"}, "delimiter must"),
        ("x\n1\n", {"header": 9}, "header is 9"),
        ("x,y\n1,5,2,5\n", {}, "line 1 has 2 names.*4 cells"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_absent_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv cannot be read"):
        read_table(tmp_path / "absent.csv")


def test_a_small_file_loads_no_heavy_library():
    code = (
        "import sys; from jaxlsq.experiments.tables import read_table; read_table(sys.argv[1]);"
        "assert not {'pandas', 'pyarrow', 'jax'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, str(FILES / "clean.csv")]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])

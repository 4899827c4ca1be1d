import csv
import io
import os
import stat
import sys
import time

import numpy as np
import openpyxl
import pytest
import scipy.optimize

import jaxlsq as library
from jaxlsq.cli import fitting, flags
from jaxlsq.experiments.tables import ReadOptions
from tests import reference
from tests.command import jaxlsq, python, refusal

DECAY = ("--x", "t", "--y", "v", "--model", "a*exp(-k*x) + c", "--start", "a=2,k=1,c=0")
T = np.linspace(0, 5, 40)
ERROR = 0.02 + 0.01 * T
V = 3 * np.exp(-0.7 * T) + 0.5 + ERROR * np.random.default_rng(0).normal(size=40)


def write(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def rows(done):
    assert done.status == 0, done.err
    return list(csv.DictReader(io.StringIO(done.out)))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data.csv", t=T, v=V, error=ERROR, batch=["a", "=b"] * 20, height=T**2)


@pytest.mark.parametrize("index", range(11))
def test_every_reference_layout_gives_the_expected_line(index):
    expected = reference.load_json("files/expected.json")
    entry = expected["files"][index]
    file = reference.path(f"files/{entry['file']}")
    done = jaxlsq("fit", file, "--x", entry["x"], "--y", entry["y"], "--json")
    line = {"c0": expected["intercept"], "c1": expected["slope"]}
    assert done.json["params"] == pytest.approx(line, rel=1e-10)
    assert (done.json["n_rows"], done.json["converged"]) == (expected["n_rows"], True)
    assert done.err.count("\n") == 1
    assert "8 rows" in done.err


def test_workbook_with_a_title_row():
    book = openpyxl.Workbook()
    for row in [["Spring test"], ["load", "stretch"], [1, 1], [2, 2], [3, 2]]:
        book.active.append(row)
    book.save("test.xlsx")
    found = jaxlsq("fit", "test.xlsx", "--x", "load", "--y", "stretch", "--json").json
    assert found["params"] == pytest.approx({"c0": 2 / 3, "c1": 1 / 2})


def test_weighted_nonlinear_fit_matches_scipy_and_predicts():
    found = jaxlsq("fit", "data.csv", *DECAY, "--sigma", "error", "--json", "--save", "f.json").json
    values, covariance = scipy.optimize.curve_fit(
        lambda t, a, k, c: a * np.exp(-k * t) + c, T, V, (2, 1, 0), ERROR, absolute_sigma=True
    )
    assert list(found["params"].values()) == pytest.approx(values, rel=1e-6)
    assert list(found["stderr"].values()) == pytest.approx(np.diag(covariance) ** 0.5, rel=1e-4)

    table = rows(jaxlsq("predict", "f.json", "data.csv", "--interval=prediction"))
    _, high = library.load("f.json").interval(T, "prediction", sigma=ERROR)
    assert list(table[0]) == ["t", "prediction", "low", "high"]
    assert [float(row["high"]) for row in table] == high.tolist()

    new = ("predict", "f.json", write("new.csv", t=T), "--interval=prediction", "--json")
    assert "weighted by the column 'error'" in refusal(*new)
    _, high = library.load("f.json").interval(T, "prediction", sigma=0.5)
    assert jaxlsq(*new, "--sigma=0.5").json["high"] == high.tolist()


def test_bounds_and_fixed_values_reach_the_fit():
    options = ("--model", "polynomial(2)", "--fixed", "c2=0", "--bounds", "c1=-0.1:", "--json")
    found = jaxlsq("fit", "data.csv", "--x", "1", "--y", "2", *options).json
    assert found["params"] == pytest.approx({"c0": np.mean(V + 0.1 * T), "c1": -0.1, "c2": 0})
    assert found["stderr"]["c1"] is None


def test_a_failed_fit_and_a_disagreement_exit_with_one():
    line = ("data.csv", "--x", "t", "--y", "v")
    slow = ("--optimizer", "sgd", "--learning-rate", "1e-12", "--max-steps", "3")
    assert jaxlsq("compare", *line, "--methods", "qr,svd", "--json").json["agree"] is True
    done = jaxlsq("compare", *line, "--methods", "qr,gradient", *slow, "--plot", "descent.svg")
    assert done.status == 1
    assert "sgd: descent stopped early" in done.out
    assert os.path.getsize("descent.svg") > 1000
    assert jaxlsq("fit", *line, *slow).status == 0  # the steps were a budget
    done = jaxlsq("fit", "data.csv", *DECAY, "--max-steps", "1", "--json")
    assert done.status == 1
    assert '"converged": false' in done.out


def test_groups_are_fitted_and_predicted_apart():
    arguments = ("--x", "t", "--y", "v", "--by", "batch", "--save", "f.json", "--plot", "f.png")
    found = jaxlsq("fit", "data.csv", *arguments, "--json").json
    lines = {"a": np.polyfit(T[::2], V[::2], 1), "=b": np.polyfit(T[1::2], V[1::2], 1)}
    assert found["params"]["c1"] == pytest.approx([lines[name][0] for name in found["groups"]])
    table = rows(jaxlsq("predict", "f.json", write("new.csv", t=[1, 2], batch=["a", "=b"])))
    expected = [np.polyval(lines["a"], 1), np.polyval(lines["=b"], 2)]
    assert [float(row["prediction"]) for row in table] == pytest.approx(expected)
    assert table[1]["batch"] == "'=b"  # text, in a spreadsheet too
    assert "'z'" in refusal("predict", "f.json", write("other.csv", t=[1, 2], batch=["a", "z"]))
    gap = write("gap.csv", t=[1, 2], batch=["a", ""])
    assert "row 2 of the data has no group in column 'batch'" in refusal("predict", "f.json", gap)


def test_formula_ignores_a_bad_column_that_it_does_not_use():
    write("data.csv", t=T, v=V, batch=["a", "b"] * 20, spoiled=["oops", *T[1:]])
    found = jaxlsq("fit", "data.csv", "--model", "v ~ t + C(batch)", "--json", "--save", "f.json")
    design = np.column_stack([np.ones(40), T, np.arange(40) % 2])
    values = np.linalg.lstsq(design, V)[0]
    expected = dict(zip(["Intercept", "t", "C(batch)[T.b]"], values, strict=True))
    assert found.json["params"] == pytest.approx(expected)
    predicted = jaxlsq("predict", "f.json", "data.csv", "--json").json
    assert list(predicted) == ["t", "batch", "prediction"]
    assert predicted["prediction"] == pytest.approx(design @ values)


def test_predict_keeps_the_date_axis_that_was_fitted():
    write("dates.csv", day=["2024-01-01", "2024-01-02", "2024-01-03"], level=[1, 2, 2])
    axis = ("--date-unit", "hours", "--date-origin", "2023-12-31")
    found = jaxlsq("fit", "dates.csv", *axis, "--save", "f.json", "--json").json
    assert found["params"] == pytest.approx({"c0": 2 / 3, "c1": 1 / 48})
    new = write("new.csv", day=["2024-01-04", "2024-01-06"], other=[0, 0])
    predicted = jaxlsq("predict", "f.json", new, "--json").json["prediction"]
    assert predicted == pytest.approx([8 / 3, 11 / 3])
    assert "Warning" not in jaxlsq("predict", "f.json", new).err
    serial = jaxlsq("predict", "f.json", write("serial.csv", day=[45295, 45297]))
    assert "takes hours since 2023-12-31, but 'day' holds plain numbers" in serial.err


def test_a_failed_fit_on_dates_suggests_a_nearer_origin():
    write("dates.csv", t=np.arange("2024-01-01", "2024-02-10", dtype="M8[D]"), v=V)
    done = jaxlsq("fit", "dates.csv", *DECAY, "--max-steps", "1")
    assert done.status == 1
    assert "--date-origin" in done.err


@pytest.mark.parametrize("limit", ["SELECTED_ABOVE", "STREAMED_ABOVE"])
def test_large_files_give_the_same_fit(limit, monkeypatch):
    monkeypatch.setattr(fitting, limit, 10)
    done = jaxlsq("fit", "data.csv", "--x", "t", "--y", "v", "--sigma", "error", "--json")
    assert list(done.json["params"].values()) == pytest.approx(
        np.polyfit(T, V, 1, w=1 / ERROR)[::-1]
    )
    assert ("streamed" in done.err) == (limit == "STREAMED_ABOVE")


def test_a_function_is_run_from_its_file_and_faults_name_its_line(tmp_path):
    source = "def line(x, a, b):\n    return a + b * x\ndef bad(x, a):\n    return a * jnp.exp(x)\n"
    (tmp_path / "m.py").write_text(source)
    start = ("fit", "data.csv", "--x", "t", "--y", "v", "--model")
    found = jaxlsq(*start, "m.py:line", "--json", "--save", "f.json").json
    assert found["params"]["b"] == pytest.approx(np.polyfit(T, V, 1)[0])
    assert "Pass the model again" in refusal("predict", "f.json", "data.csv")
    assert len(rows(jaxlsq("predict", "f.json", "data.csv", "--model", "m.py:line"))) == 40
    assert "m.py, line 4: NameError" in refusal(*start, "m.py:bad")
    assert "Did you mean 'line'" in refusal(*start, "m.py:lin")
    (tmp_path / "m.py").write_text("\ndef broken(:\n")
    assert "m.py, line 2: SyntaxError" in refusal(*start, "m.py:broken")


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os')",
        "__import__('os').mkdir('ran')",
        "t.__class__",
        "9**9**9",
        "open('ran', 'w')",
        "gaussian(prefix=open('ran', 'w'))",
        pytest.param("(" * 20_000 + "t" + ")" * 20_000, id="nested"),
    ],
)
@pytest.mark.parametrize("form", ["{}", "a*t + {}", "v ~ t + I({})", "v ~ {}"])
def test_model_text_runs_nothing(code, form):
    columns = () if "~" in form else ("--x", "t", "--y", "v")
    began = time.process_time()
    done = jaxlsq("fit", "data.csv", *columns, "--model", form.format(code))
    assert time.process_time() - began < 5
    assert not os.path.exists("ran")
    assert done.status == 2, done


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "cannot be read"),
        ("data.csv", "which column is y"),
        ("data.csv --y v", "which columns are x"),
        ("data.csv --x hieght --y v", "Did you mean 'height'"),
        ("data.csv --x batch --y v", "line 2: 'a' in column 'batch' is not a number"),
        ("data.csv --x t --y v --model gausian", "Did you mean 'gaussian'"),
        ("data.csv --x t --y v --model polynomial", "polynomial(3)"),
        ("data.csv --x t --y v --model polynomial(9999)", "the limit is 500"),
        ("data.csv --y v --model a*t+b*heigth", "did you mean 'height'"),
        ("data.csv --x t --y v --model a*t+b*height", "'height' in the model is a column"),
        ("data.csv --x t --y v --model a*t+v", "the column y"),
        ("data.csv --y v --model v~t", "names its own columns"),
        ("data.csv --x t --y v --start c0", "--start takes values such as"),
        ("data.csv --x t --y v --start c7=1", "not a parameter"),
        ("data.csv --x t --y v --bounds c0=1", "k=0:10"),
        ("data.csv --x t --y v --sigma -1.0", "sigma is zero or negative"),
        ("data.csv --x t --y v --method qrr", "Did you mean 'qr'"),
        ("data.csv --x t --y v --loss hubber", "Did you mean 'huber'"),
        ("data.csv --x t --y v --optimizer rmsprob", "Did you mean 'rmsprop'"),
        ("data.csv --x t --y v --optimizer adam", "needs a learning rate"),
        ("data.csv --x t --y v --learning-rate 0.1", "needs --optimizer"),
        ("data.csv --x t --y v --stream --by batch", "does not work with --by"),
        ("data.csv --x t --y v --plot f.doc", "--plot must end in"),
        ("data.csv --x t --y v --save nowhere/f.json", "does not exist"),
        ("data.csv --x t --y v --save data.csv --overwrite", "also read"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    assert message in refusal("fit", *arguments.split())


def test_an_ambiguous_file_names_the_flag_that_settles_it():
    write("dates.csv", day=["03/04/2024", "04/04/2024", "05/04/2024"], level=[1, 2, 2])
    assert "--date-order" in refusal("fit", "dates.csv")
    found = jaxlsq("fit", "dates.csv", "--date-order", "dmy", "--json").json
    assert found["params"]["c1"] == pytest.approx(0.5)
    assert list(vars(flags.Reading())) == list(ReadOptions.__dataclass_fields__)


def test_files_are_replaced_only_when_asked(tmp_path):
    (tmp_path / "f.png").write_text("mine")
    write("odd.csv", **{"$\\bad{$": T, "\x1b[2Jv": V})
    assert "--overwrite" in refusal("fit", "odd.csv", "--plot", "f.png")
    assert (tmp_path / "f.png").read_text() == "mine"
    assert jaxlsq("fit", "odd.csv", "--plot", "f.png", "--overwrite").status == 0
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_does_not_import_jax(arguments, tmp_path):
    done = python("-X", "importtime", "-m", "jaxlsq", *arguments, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert done.status == 0
    assert "jaxlsq" in done.out
    assert "typer" in imported
    assert not imported & {"jax", "numpy"}


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME places the cache")
def test_standard_input_the_private_cache_and_lean_imports(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    command = ("-X", "importtime", "-m", "jaxlsq", "fit", "-", "--json")
    done = python(*command, cwd=tmp_path, stdin="1 1\n2 2\n3 2\n")
    assert done.json["params"] == pytest.approx({"c0": 2 / 3, "c1": 1 / 2})
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert not imported & {"pandas", "matplotlib", "optax", "formulaic"}
    cache = tmp_path / "cache" / "jaxlsq"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert list(cache.glob("*-cache"))

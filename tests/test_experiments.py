import csv
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import filelock
import numpy as np
import pytest

import jaxlsq as library
from jaxlsq.experiments.config import read_config
from jaxlsq.experiments.optimizers import make_optimizer
from tests.command import ROOT, jaxlsq, python, refusal

LINE = """
report.figures = 0
[data.synthetic]
model = "polynomial(1)"
params = { c0 = 1.0, c1 = 2.0 }
noise = 0.1
[models.line]
model = "polynomial(1)"
"""
FILE = 'report.figures = 0\ndata.file = "data.csv"\nmodels.line.model = "polynomial(1)"\n'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("x,y\n1,1\n2,2\n3,2\n")


def config(text):
    Path("test.toml").write_text(text, encoding="utf-8")
    return "test.toml"


def cells(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())["cells"]


def contents(folder, *patterns):
    paths = [path for pattern in patterns for path in Path(folder).glob(pattern)]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def measure(found, name, **wanted):
    """One number from each fit whose cell, settings and method match."""
    return [
        fit[name]
        for cell in found
        for fit in cell["fits"]
        if wanted.items() <= (cell | fit | {"last": [None, *cell["settings"].values()][-1]}).items()
    ]


def shows_quickstart(found):
    x, y = np.loadtxt(ROOT / "configs/data/engel.csv", delimiter=",", skiprows=3).T
    assert found[0]["outcome"] == "agree"
    assert measure(found, "method") == ["normal", "qr", "svd", "gradient"]
    for params in measure(found, "params"):
        assert [params["c1"], params["c0"]] == pytest.approx(np.polyfit(x, y, 1), rel=1e-9)


def shows_optimizers(found):
    for name in ("sgd", "adam"):
        slow, middling, fast = measure(found, "digits", method=name)
        assert slow < middling < 10 < fast


def shows_conditioning(found):
    qr = np.array(measure(found, "correct_digits", method="qr", last="float64"))
    assert np.all(qr > measure(found, "correct_digits", method="qr", last="float32"))
    assert qr[3] > measure(found, "correct_digits", method="normal", last="float64")[3] + 2
    assert qr[0] > qr[-1] + 6


def shows_degree_sweep(found):
    assert np.all(np.diff(measure(found, "rmse")) < 0)
    assert np.argmin(measure(found, "test_rmse")) in (1, 2)
    assert set(measure(found, "n_rows")) == {25}
    assert "lowest for polynomial, degree = 5." in Path("out/report.html").read_text()


def shows_nonlinear(found):
    fit = found[0]["fits"][0]
    assert found[0]["outcome"] == "agree"
    assert abs(fit["params"]["rate"] - 0.12) < 3 * fit["stderr"]["rate"] < 0.02


def shows_robust(found):
    plain, robust = (abs(params["c1"] - 2) for params in measure(found, "params"))
    assert robust < plain / 3
    assert measure(found, "parameter_error")[0] == pytest.approx(plain / 2)
    assert measure(found, "method") == ["qr", "trust_region"]


def shows_groups(found):
    table = library.read_table(ROOT / "configs/data/grunfeld.csv")
    rows = table["firm"] == "IBM"
    design = np.column_stack([np.ones(20), table["value"][rows], table["capital"][rows]])
    (params,) = measure(found, "params", group="IBM")
    assert list(params.values()) == pytest.approx(np.linalg.lstsq(design, table["invest"][rows])[0])
    assert len(found[0]["fits"]) == 11


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_shipped_config_shows_its_point_and_repeats(path):
    for folder in ("out", "again"):
        done = jaxlsq("run", path, "--out", folder, "--set", "report.figures=1")
        assert done.status == 0, done
    globals()[f"shows_{path.stem}"](cells())
    numbers = ("results.json", "results.csv", "fits/*")
    assert contents("out", *numbers) == contents("again", *numbers)
    assert "data:image/png" in Path("out/report.html").read_text()


def test_the_demo_runs_twice_and_names_the_methods_that_agree():
    for number in (1, 2):
        done = jaxlsq("run", ROOT / "configs/quickstart.toml", "--set", "report.figures=0")
        assert done.status == 0, done
        assert re.match(r"The methods agree.*\s+normal +qr +svd +gradient\n", done.out)
        assert Path(f"runs/quickstart-00{number}/report.html").exists()


def test_shipped_schema_is_current():
    """Renew it with: jaxlsq schema > configs/schema.json"""
    shipped, current = json.loads((ROOT / "configs/schema.json").read_text()), jaxlsq("schema").json
    assert shipped == current


def test_a_killed_sweep_resumes_to_the_same_results(tmp_path):
    Path("line.py").write_text(
        "import os, signal\n"
        "if 'KILL' in os.environ:\n    os.kill(os.getpid(), signal.SIGKILL)\n"
        "def line(x, a, b):\n    return a + b * x\n"
    )
    sweep = '[sweep]\nmodels.line.model = ["polynomial(1)", "line.py:line"]\nseed = [0, 1, 2]'
    killed = python("-m", "jaxlsq", "run", config(LINE + sweep), cwd=tmp_path, KILL=1)
    assert killed.status == -signal.SIGKILL
    assert not Path("runs/test-001/results.json").exists()

    resumed = jaxlsq("run", "test.toml")
    assert "3 of 6 cells are done" in resumed.err
    assert re.findall(r"\[(\d)/6\]", resumed.err) == ["4", "5", "6"]
    assert jaxlsq("run", "test.toml").status == 0  # a finished run is left alone
    files = ("results.*", "fits/*", "report.html")
    assert contents("runs/test-001", *files) == contents("runs/test-002", *files)
    assert len({params["c1"] for params in measure(cells("runs/test-001")[:3], "params")}) == 3


def test_run_folder_records_its_inputs_and_its_fits_predict():
    assert jaxlsq("run", config(FILE), "--out", "out").status == 0
    run = json.loads(Path("out/run.json").read_text())
    digest = hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()
    assert run["data"] == {"data.csv": f"sha256:{digest}"}
    assert run["config"]["models"] == {"line": {"model": "polynomial(1)"}}
    saved = Path("out", cells()[0]["fits"][0]["file"])
    assert jaxlsq("predict", saved, "data.csv", "--json").json["prediction"] == pytest.approx(
        [7 / 6, 10 / 6, 13 / 6]
    )


def test_earlier_results_are_replaced_only_when_asked():
    run = ("run", config(FILE), "--out", "out")
    jaxlsq(*run)
    Path("out/fits/mine.json").write_text("{}")
    before = contents("out", "*.*", "*/*")
    assert "finished" in jaxlsq(*run).err
    assert "differs in its config, seed" in refusal(*run, "--set", "seed=1")
    Path("data.csv").write_text("x,y\n1,1\n2,2\n3,3\n")
    assert "differs in its data" in refusal(*run)
    with filelock.FileLock("out/.lock"):
        assert "Another run" in refusal(*run, "--overwrite")
    assert contents("out", "*.*", "*/*") == before

    assert jaxlsq(*run, "--overwrite").status == 0
    assert cells()[0]["fits"][0]["params"]["c1"] == pytest.approx(1)
    assert Path("out/fits/mine.json").exists()

    Path("results.csv").write_text("mine")
    assert "is a file" in refusal("run", "test.toml", "--out", "results.csv")
    assert "no run wrote it" in refusal("run", "test.toml", "--out", ".", "--overwrite")
    assert Path("results.csv").read_text() == "mine"


def test_a_failed_cell_is_recorded_and_the_sweep_goes_on():
    sweep = '[sweep]\n"models.line.model" = ["polynomial(900)", "polynomial(1)"]'
    done = jaxlsq("run", config(LINE + sweep), "--out", "out", "--set", "check=false")
    assert done.status == 1
    assert [cell["outcome"] for cell in cells()] == ["bad input", "converged"]
    assert "the limit is 500" in cells()[0]["message"]
    assert "the limit is 500" in Path("out/report.html").read_text()


def test_held_out_error_leaves_out_missing_rows():
    x = np.arange(40.0)
    y = np.where(x % 3 == 0, np.nan, 1 + 2 * x)
    np.savetxt("data.csv", np.c_[x, y], delimiter=",", header="x,y", comments="")
    text = FILE + 'data.test_fraction = 0.5\nmodels.formula.model = "y ~ x"'
    assert jaxlsq("run", config(text), "--out", "out").status == 0
    assert measure(cells(), "test_rmse") == pytest.approx([0, 0], abs=1e-12)


def test_set_overrides_a_setting_and_pins_a_swept_one():
    path = Path(config(LINE + "[sweep]\nseed = [0, 1]"))
    overrides = ["seed=7", "fit.loss=huber", "sweep.data.synthetic.rows=[10, 20]"]
    found = [cell.config for cell in read_config(path, overrides).cells]
    assert [(c.seed, c.fit.loss, c.data.synthetic.rows) for c in found] == [
        (7, "huber", 10),
        (7, "huber", 20),
    ]


def test_a_schedule_starts_from_the_learning_rate():
    options = {"transition_steps": 1, "decay_rate": 0.5}
    optimizer = make_optimizer("sgd", 0.25, {}, "exponential_decay", options)
    state, steps = optimizer.init(np.zeros(1)), []
    for _ in range(2):
        step, state = optimizer.update(np.ones(1, np.float32), state)
        steps.append(float(step[0]))
    assert steps == [-0.25, -0.125]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("titel=x", "unknown key 'titel'. Did you mean 'title'?"),
        ("data.synthetic.noize=1", "data.synthetic: unknown key 'noize'. Did you mean 'noise'?"),
        ("data.read.decimel=','", "Did you mean 'decimal'?"),
        ("sweep.fit.lose=['huber']", "Did you mean 'loss'?"),
        ("sweep.data.synthetic.rows=[5,-5]", "data.synthetic.rows: should be greater than"),
        ("sweep.seed=3", "must be a list"),
        (f"sweep.seed={[0] * 101} sweep.fit.ridge={[0] * 100}".replace(", ", ","), "10100 cells"),
        ("fit.methods=['qrr']", "fit.methods: should be"),
        ("models.other.degree=2", "models.other.model: this is required"),
        ("models.line.degree=2", "degree applies only"),
        ("models.line.model=gone.py:f", "gone.py cannot be read"),
        ("data.file=data.csv", "either file or"),
        ("data.y=height", "no column 'height'"),
        ("data.synthetic.params.c9=1.0", "exactly these: c0, c1"),
        ("data.test_fraction=0.001", "holds out 0 of 100"),
        ("optimizers.adam.options.b9=1", "no option 'b9'"),
        ("optimizers.adam.schedule=cosine_decay", "Did you mean 'cosine_decay_schedule'"),
        ("optimizers.lbfgs={} fit.methods=['qr']", 'no "gradient"'),
        ("fit.learning_rate=0.1", "needs an optimizer"),
        ("report.figures.x=1", "not a table"),
        ("seed", "key=value"),
    ],
)
def test_a_bad_config_names_its_cause_and_leaves_no_folder(settings, message):
    overrides = [f"--set={setting}" for setting in settings.split()]
    assert message in refusal("run", config(LINE), *overrides)
    assert not Path("runs").exists()


def test_unreadable_configs():
    assert "cannot be read" in refusal("run", "absent.toml")
    assert "line 2" in refusal("run", config("seed = 1\ntitle = \n"))
    assert "data: this is required" in refusal("run", config(""))


def opened_in_browser(page):
    """The document as the browser built it, and what it wrote to its console."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync enable-logging=stderr dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={Path('profile').resolve()}", page.resolve().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def test_report_is_self_contained_and_users_text_stays_text():
    Path("data.csv").write_text("<script>,$\\bad{$\n1,1\n2,2\n3,2\n")
    text = """
        title = "</title><img src=x>"
        data = { file = "data.csv", x = "<script>", y = 2, credit = "<b>me</b>" }
        models."=1+1".model = "polynomial(1)"
        sweep.description = ["$\\\\bad{$", "<i>"]
    """
    assert jaxlsq("run", config(text), "--out", "out").status == 0
    with open("out/results.csv") as file:
        assert {row["model"] for row in csv.DictReader(file)} == {"'=1+1"}

    page = Path(shutil.copy("out/report.html", "alone.html"))
    document, console = opened_in_browser(page)
    assert console == []
    assert "Columns: &lt;script&gt;" in document
    assert not re.search("<(script|b|i)>|<img src=.?x", document)
    addresses = re.findall(r'(?:src|href)="([^"]*)"', document)
    assert len(addresses) == 4  # the icon, two fits and the sweep
    assert all(address.startswith("data:") for address in addresses)

    # The page's policy turns any attempt to fetch into a console error, which this test would see.
    page.write_text(page.read_text().replace("<body>", '<body><img src="other.png">'))
    assert "Content Security Policy" in "".join(opened_in_browser(page)[1])

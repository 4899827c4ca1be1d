"""The package as a user gets it. Its dependencies come from the environment that runs the tests."""

import shutil
import subprocess

import pytest

from tests.command import ROOT, python

PIP = ("-m", "pip", "--quiet", "--no-cache-dir", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    source = home / "source"
    shutil.copytree(ROOT / "jaxlsq", source / "jaxlsq")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        subprocess.run([*git, *command], cwd=source, check=True, capture_output=True)
    (home / "data.csv").write_text("x,y\n1,1\n2,2\n3,2\n")
    (home / "line.toml").write_text('data.file = "data.csv"\nmodels.line.model = "polynomial(1)"\n')
    return home


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_command_fits_and_runs(home, route):
    def succeed(*arguments, **variables):
        done = python(*arguments, cwd=home, **{"PYTHONPATH": home / route} | variables)
        assert done.status == 0, done.err
        return done

    package = f"git+{(home / 'source').as_uri()}"
    if route == "wheel":
        succeed(*PIP, "wheel", *OFFLINE, "--wheel-dir", "dist", "./source")
        (package,) = home.glob("dist/*.whl")
    succeed(*PIP, "install", *OFFLINE, "--target", route, package)
    assert str(home / route) in succeed("-c", "import jaxlsq; print(jaxlsq.__file__)").out

    script = home / route / "bin" / "jaxlsq"
    found = succeed(script, "fit", "data.csv", "--x", "x", "--y", "y", "--json").json
    assert found["params"] == pytest.approx({"c0": 2 / 3, "c1": 1 / 2})
    succeed(script, "run", "line.toml", "--out", f"{route}-run")
    assert "data:image/png" in (home / f"{route}-run" / "report.html").read_text()

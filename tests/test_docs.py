"""The manual's snippets run, its links lead somewhere, and importing the package is light."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p)], ids=lambda page: page.name)
def test_snippets_run_in_order(page, tmp_path, monkeypatch):
    for package in ("formulaic", "matplotlib", "pandas", "sklearn"):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    assert "jaxlsq" in snippets(page)[0]
    exec(compile("\n".join(snippets(page)), page.name, "exec"), {})


@each_page
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_a_fit_loads_no_outer_package_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlsq
print(jaxlsq.fit("a*x + b", [1, 2, 3], [1, 2, 2]).params["a"])
assert jax.config.values == before
assert not {"pandas", "matplotlib", "pydantic", "formulaic"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT, check=False
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(0.5)

"""Every example runs, prints, and finds what its data was made from."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

FOLDER = Path(__file__).parents[1] / "examples"


def recovers(fit, **truth):
    return all(abs(fit.params[n] - v) < 3.5 * fit.stderr[n] < abs(v) for n, v in truth.items())


CLAIMS = {
    "alternating_least_squares": lambda e: e.error < 0.05,
    "choosing_a_degree": lambda e: e.selection.best == 3,
    "drifting_line": lambda e: abs(e.forgetful["gain"][-1] - 2) < 0.05 < 2 - e.plain["gain"][-1],
    "ellipse": lambda e: recovers(e.fit, semi_major=2.77, eccentricity=0.3, perihelion=1.0),
    "exponential_two_ways": lambda e: (
        recovers(e.direct, rate=0.7) and e.naive.stderr["rate"] > 2 * e.direct.stderr["rate"]
    ),
    "hookes_law": lambda e: abs(e.stiffness - 40) < 3 * e.error < 1,
    "house_prices": lambda e: recovers(e.fit, area=2.5, age=-0.8, **{"district[T.harbour]": 40}),
    "logistic_regression": lambda e: recovers(e.fit, Intercept=-4, hours=1.5),
    "ode_model": lambda e: recovers(e.fit, contact=0.4, recovery=0.125),
    "polynomial_surface": lambda e: list(e.peak) == pytest.approx([360, 2.5], rel=0.02),
    "quickstart": lambda e: e.check.agree and recovers(e.fit, intercept=2, slope=0.5),
    "small_network": lambda e: e.fit.rmse < 0.07,
    "truncated_svd": lambda e: e.left[8] < 0.01 and e.largest[16] > 1000 * e.largest[8],
    "tuning_ridge": lambda e: e.errors[-1] < 0.8 * e.errors[0] and abs(e.slope) < 0.01,
    "two_peaks": lambda e: recovers(e.fit, center1=589.0, center2=589.6, width=0.2),
    "york_line": lambda e: list(e.fit.values) == pytest.approx([5.4799, -0.4805], abs=1e-4),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_example(name, capsys):
    names = runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.strip()
    assert CLAIMS[name](SimpleNamespace(**names))

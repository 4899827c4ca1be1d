import json
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxlsq
from jaxlsq import InputError, models
from jaxlsq.api.storage import saving
from jaxlsq.inference.estimate import Estimate

FIXTURE = Path(__file__).parent / "data" / "fit_format_1.json"
X = np.linspace(0, 4, 30)
NOISE = np.random.default_rng(0).normal(0, 0.05, 30)
Y = 1 + 2 * X + NOISE
KEPT = (
    *("labels", "values", "errors", "covariance", "history", "rss", "n_dropped", "error_dof"),
    *("rho", "loss_scale", "at_bounds"),
)
YEARS = np.arange(1990.0, 2020.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def assert_restored(fit, path, x, *arguments, bands=True, sigma=None):
    fit.save(path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = jaxlsq.load(path, *arguments)
    for name in KEPT:
        assert_array_equal(getattr(loaded, name), getattr(fit, name), strict=name == "values")
    assert (loaded.message, loaded.undetermined) == (fit.message, fit.undetermined)
    assert str(loaded.description.model) in loaded.summary()
    assert_array_equal(loaded.predict(x), fit.predict(x))
    assert_array_equal(loaded.interval(x), fit.interval(x))
    if bands:
        assert_array_equal(
            loaded.interval(x, "prediction", sigma=sigma),
            fit.interval(x, "prediction", sigma=sigma),
        )
    return loaded


def test_degree_eight_on_calendar_years(path):
    fit = jaxlsq.fit(models.polynomial(8), YEARS, np.sin(X) + NOISE)
    loaded = assert_restored(fit, path, YEARS + 0.5)
    expected = np.polynomial.Chebyshev.fit(YEARS, np.sin(X) + NOISE, 8)(YEARS + 0.5)
    assert loaded.predict(YEARS + 0.5) == pytest.approx(expected, abs=1e-11)
    first = path.read_text()
    loaded.save(path)
    assert path.read_text() == first
    assert '\n  "model": {"kind": "polynomial", "degree": 8, "prefix": ""},\n' in first


def test_format_one_still_loads():
    """The file holds the parabola through these points. It must never be written again."""
    x, y = np.arange(2000.0, 2006.0), np.array([1.0, 3.0, 2.0, 5.0, 7.0, 12.0])
    fit = jaxlsq.load(FIXTURE)
    values, covariance = np.polyfit(x - 2006, y, 2, cov=True)
    reach = 3.182446305 * covariance[2, 2] ** 0.5  # Student's t on 3 degrees of freedom
    assert fit.params["c2"] == pytest.approx(values[0])
    assert fit.interval(2006.0) == pytest.approx((values[2] - reach, values[2] + reach))


def test_the_format_covers_the_estimate():
    assert set(Estimate._fields) - set(saving.ESTIMATE_FIELDS) == {"path"}


def test_expression_on_a_table_with_a_fixed_value_and_a_gap(path):
    table = {"unused": X**2, "t": X, "u": np.cos(X)}
    y = np.where(X == 0, np.nan, Y)
    fit = jaxlsq.fit("a + b*t + c*u", table, y, fixed={"c": 0.1})
    assert assert_restored(fit, path, {"u": X, "t": X}).n_dropped == 1


def test_sum_of_stock_models_with_an_undetermined_parameter(path):
    with pytest.warns(jaxlsq.FitWarning):
        fit = jaxlsq.fit(models.linear(prefix="l_") + models.constant(), X, Y)
    assert assert_restored(fit, path, X).undetermined == ("l_intercept", "offset")


def test_formula_keeps_its_encoding(path):
    table = {"y": Y, "x": X, "kind": np.array(["b", "a", "c"] * 10)}
    fit = jaxlsq.fit("y ~ center(x) + C(kind)", table)
    assert_restored(fit, path, {"x": X[:2], "kind": np.array(["c", "c"])})


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"dtype": "float32"}, id="float32"),
        pytest.param({"ar1": 0.3}, id="ar1"),
        pytest.param({"loss": "huber"}, id="robust"),
        pytest.param({"loss": lambda f, y: (f - y) ** 2}, id="custom loss"),
        pytest.param({"bounds": {"c1": (None, 1.5)}}, id="at a bound"),
        pytest.param({"sigma": 0.05, "x_sigma": 0.01}, id="errors in x"),
    ],
)
def test_options_survive(path, options):
    fit = jaxlsq.fit(models.polynomial(1), X, Y, **options)
    sigma = options.get("sigma")
    loaded = assert_restored(fit, path, X, sigma=sigma if np.ndim(sigma) else None)
    np.testing.assert_equal(loaded.confint(), fit.confint())
    assert loaded.rho == options.get("ar1")


def test_sandwich_errors_survive(path):
    plain = jaxlsq.fit(models.polynomial(1), X, Y)
    loaded = assert_restored(plain.sandwich("HC1"), path, X)
    assert loaded.stderr != plain.stderr
    assert "sandwich errors (HC1)" in loaded.summary()


def test_logistic_predictions_stay_probabilities(path):
    fit = jaxlsq.fit(models.polynomial(1), X, (X + 30 * NOISE > 2) * 1.0, loss="logistic")
    assert_restored(fit, path, X, bands=False)


def test_groups(path):
    fit = jaxlsq.fit_many(models.polynomial(1), X, Y, by=np.array(["b", "a"] * 15))
    loaded = assert_restored(fit, path, X)
    assert (loaded.groups, loaded["a"].params) == (fit.groups, fit["a"].params)


class Weights(NamedTuple):
    offset: float
    slope: float


def test_a_function_is_passed_again_and_checked(path):
    def line(x, w):
        return w.offset + w.slope * x

    start = {"w": Weights(0.0, 0.0)}
    loaded = assert_restored(jaxlsq.fit(line, X, Y, start), path, X, line, start)
    assert isinstance(loaded.params["w"], Weights)
    with pytest.raises(InputError, match="uses the function line"):
        jaxlsq.load(path)
    with pytest.raises(InputError, match="holds a Weights"):
        jaxlsq.load(path, line)
    with pytest.raises(InputError, match="does not give the predictions"):
        jaxlsq.load(path, lambda x, w: w.offset - w.slope * x, start)
    with pytest.raises(InputError, match="not a parameter"):
        jaxlsq.load(path, lambda x, v: v * x, start)


def test_coupled_rows_and_nested_parameters(path):
    def running(x, p):
        return p["terms"][0] + p["terms"][1] * jnp.cumsum(x)

    fit = jaxlsq.fit(running, X, Y, {"p": {"terms": (0.0, 0.0)}})
    assert_restored(fit, path, X[:7], running)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "other"}, "not a saved fit"),
        ({"format": 2}, "format 2.*Upgrade"),
        ({"estimate": {}}, "damaged"),
        ({"model": {"kind": "os.system"}}, "damaged"),
        ({"model": {"kind": "polynomial", "degree": 3}}, "this model has c0, c1, c2, c3"),
        ({"model": {"kind": "expression", "text": "open('ran', 'w')"}}, "not a known function"),
    ],
)
def test_bad_files_are_refused(path, change, message):
    path.write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(InputError, match=message):
        jaxlsq.load(path)


def test_files_that_cannot_be_used(path):
    with pytest.raises(InputError, match="cannot be read"):
        jaxlsq.load(path)
    path.write_text(FIXTURE.read_text()[:200])
    with pytest.raises(InputError, match="cut short"):
        jaxlsq.load(path)
    with pytest.raises(InputError, match="restores itself"):
        jaxlsq.load(FIXTURE, "a*x")
    with pytest.raises(InputError, match="cannot be written"):
        jaxlsq.load(FIXTURE).save(path.parent / "absent" / "fit.json")

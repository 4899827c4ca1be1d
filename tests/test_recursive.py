import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import Recursive
from jaxlsq.models import linear, polynomial
from tests.reference import digits

CUBIC = polynomial(3)


def wave(x, offset, amplitude, frequency=2.0):
    return offset + amplitude * jnp.sin(frequency * x)


def data(count, seed=0):
    rng = np.random.default_rng(seed)
    x = np.linspace(1, 5, count)
    return x, 1 + 2 * x - x**2 + 0.3 * x**3 + 0.1 * rng.normal(size=count), rng.uniform(1, 4, count)


def assert_same(found, right, least=9):
    for field in ("values", "errors", "rss", "rmse", "r_squared"):
        assert digits(getattr(found, field), getattr(right, field)) > least, field
    assert (found.n_rows, found.dof, found.n_dropped) == (right.n_rows, right.dof, right.n_dropped)


def scanned(state, *rows):
    with jax.enable_x64():
        return jax.lax.scan(lambda state, row: (state.update(*row), None), state, rows)[0]


def test_a_hundred_thousand_single_rows_equal_the_batch_fit():
    x, y, _ = data(100_000)
    assert_same(scanned(Recursive(CUBIC), x, y).fit, jaxlsq.fit(CUBIC, x, y))


def test_forgetting_equals_the_matching_weighted_fit_however_the_rows_are_cut():
    x, y, weights = data(300)
    y[[0, 100]] = np.nan
    right = jaxlsq.fit(CUBIC, x, y, weights=weights * 0.98 ** np.arange(300)[::-1])
    single = pieces = Recursive(CUBIC, forgetting=0.98)
    for row in zip(x, y, weights, strict=True):
        single = single.update(*row)
    for at in range(0, 300, 30):
        pieces = pieces.update(x[at : at + 30], y[at : at + 30], weights[at : at + 30])
    assert_same(single.fit, right)
    assert_same(pieces.fit, right)
    assert digits(single.fit.interval([2.0, 6.0]), right.interval([2.0, 6.0])) > 9
    assert "understate" in single.fit.summary()


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
def test_a_polynomial_stays_accurate_as_x_grows(forgetting):
    # From a span of a microsecond to one of years, far from zero.
    x = 1.7e9 + np.concatenate([[0, 1e-6], np.arange(1, 19_999) * 5e3])
    y = np.sin(x / 2e6) + np.random.default_rng(0).normal(size=len(x))
    fit = scanned(Recursive(polynomial(8), forgetting), x, y).fit
    last = slice(None if forgetting == 1 else -8000, None)
    weights = forgetting ** np.arange(len(x))[::-1]
    recent = x[-100:]
    window = (x[0], x[-1]) if forgetting == 1 else (x[-600], x[-1])
    right = np.polynomial.Chebyshev.fit(x[last], y[last], 8, window, w=np.sqrt(weights[last]))
    np.testing.assert_allclose(fit.predict(recent), right(recent), atol=1e-9)


def test_estimates_after_every_row():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(70, 2)) + np.arange(70)[:, None]
    y = 1 + x @ [2.0, -1.0] + rng.normal(size=70)
    state, first = Recursive(linear(), 0.9).track(x[:20], y[:20])
    state, later = state.track(x[20:], y[20:])
    path = np.vstack([np.column_stack([p["intercept"], p["coef"]]) for p in (first, later)])
    assert np.isnan(path[:2]).all()
    for count in range(3, 71):
        root = 0.9 ** (np.arange(count)[::-1] / 2)
        design = np.column_stack([np.ones(count), x[:count]])
        right = np.linalg.lstsq(design * root[:, None], y[:count] * root)[0]
        assert digits(path[count - 1], right) > 9
    assert digits(state.fit.values, right) > 9


def test_a_surface_follows_its_rows():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(60, 2)) * np.arange(1, 61)[:, None]
    y = x[:, 0] * x[:, 1] + rng.normal(size=60)
    state = Recursive(polynomial(2)).update(x[0], y[0]).update(x[1:30], y[1:30])
    assert_same(state.update(x[30:], y[30:]).fit, jaxlsq.fit(polynomial(2), x, y))


def test_rounding_does_not_hide_a_redundant_parameter():
    x, y, _ = data(50_000)
    state = scanned(Recursive("a + b*x + c*(0.3*x)"), x, y)
    with pytest.warns(jaxlsq.FitWarning, match="cannot determine b, c"):
        assert np.isfinite(state.fit.stderr["a"])


def test_a_scan_in_float32_continues_in_float64():
    x, y, _ = data(200)
    state = Recursive(wave).update(x[:10], y[:10])
    state, path = jax.lax.scan(
        lambda state, row: (state.update(*row), state.fit.values), state, (x[10:190], y[10:190])
    )
    assert path.dtype == np.float32
    right = np.linalg.lstsq(np.column_stack([x**0, np.sin(2 * x)]), y)[0]
    assert digits(state.update(x[190:], y[190:]).fit.values, right) > 4


def test_saving_resumes_exactly_and_updates_change_nothing_in_place(tmp_path):
    x, y, _ = data(60)
    for model, again, fixed in ((CUBIC, None, None), (wave, wave, {"frequency": 2.0})):
        half = Recursive(model, 0.95, fixed=fixed).update(x[:30], y[:30])
        whole = half.update(x[30:], y[30:])
        half.save(tmp_path / "state.json")
        resumed = Recursive.load(tmp_path / "state.json", again).update(x[30:], y[30:])
        np.testing.assert_array_equal(resumed.fit.values, whole.fit.values)
    with pytest.raises(jaxlsq.InputError, match="Pass the model again"):
        Recursive.load(tmp_path / "state.json")


def test_a_formula_keeps_its_first_encoding():
    x, y, _ = data(30)
    table = {"x": x, "y": y, "g": np.tile(["a", "b"], 15)}
    formula = "y ~ x + C(g, levels=['a', 'b'])"
    state = Recursive(formula)
    for at in range(30):
        state = state.update({name: column[at] for name, column in table.items()})
    assert_same(state.fit, jaxlsq.fit(formula, table))
    with pytest.raises(jaxlsq.InputError, match="level 'c'"):
        state.update({"x": 1.0, "y": 1.0, "g": "c"})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Recursive(CUBIC, 0), "forgetting"),
        (lambda: Recursive(CUBIC).fit, "no rows"),
        (lambda: Recursive("a*exp(k*x)").update(1.0, 2.0), "not linear in k"),
        (lambda: Recursive(lambda x, a: a * jnp.cumsum(x)).update([1.0], [2.0]), "only that row"),
        (lambda: Recursive(CUBIC).update([1.0, 2.0], [1.0]), "y has 1 rows"),
        (lambda: Recursive(CUBIC).update(1.0, np.inf), "infinite"),
        (lambda: Recursive(CUBIC).update(1.0, 1.0, -1.0), "negative"),
        (lambda: scanned(Recursive(linear()), np.ones((3, 2)), np.ones(3)), "Update once"),
    ],
)
def test_what_is_refused(call, cause):
    with pytest.raises(jaxlsq.InputError, match=cause):
        call()

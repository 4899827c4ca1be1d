"""`fit_many` gives what `fit` gives, and no fit touches another."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxlsq
from jaxlsq import InputError, Status, models
from tests.reference import digits

X = np.linspace(0, 5, 40)


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


def decays(*shape, rate=None):
    random = np.random.default_rng(0)
    a, k, c = (random.uniform(*ends, (*shape, 1)) for ends in ((1, 3), (0.5, 1.5), (0.5, 1)))
    return a * np.exp(-(rate or k) * X) + c + 0.02 * random.normal(size=(*shape, len(X)))


def assert_same(many, one, least=7):
    assert digits(many.values, one.values) >= least
    assert digits(many.errors, one.errors) >= least - 1
    assert digits(many.rss, one.rss) >= least
    assert (many.n_rows, many.n_dropped) == (one.n_rows, one.n_dropped)


@pytest.mark.parametrize("start", [[2, 1, 1], None], ids=["start", "no start"])
def test_bad_fits_are_flagged_and_good_ones_equal_single_fits(start):
    y = decays(2000)
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    empty, short, flat = [3, 700], [4, 1999], [0, 1200]
    y[empty], y[flat] = np.nan, 1.5
    y[short] = np.where(np.arange(len(X)) < 2, 1 + X, np.nan)
    fits = jaxlsq.fit_many(decay, X, y, start)
    assert sorted(np.flatnonzero(~fits.converged)) == sorted(empty + short + flat)
    assert (fits.status[empty + short] == Status.TOO_FEW_ROWS).all()
    assert np.isnan(fits.values[empty + short]).all()
    assert "1994 converged" in fits.message
    for at in range(5, 2000, 20):
        assert_same(fits[at], jaxlsq.fit(decay, X, y[at], [2, 1, 1]))


def test_an_image_stack_with_arguments_for_each_fit():
    y, random = decays(3, 4), np.random.default_rng(2)
    sigma, ceiling = random.uniform(0.01, 0.03, y.shape), random.uniform(0.9, 1.6, (3, 4))
    x, offset = X * random.uniform(0.9, 1.1, (3, 4, 1)), random.uniform(0.5, 1, (3, 4))
    start = {"a": y[..., 0], "k": 0.8}
    fits = jaxlsq.fit_many(
        decay, x, y, start, sigma=sigma, bounds={"k": (0, ceiling)}, fixed={"c": offset}
    )
    assert fits.params["k"].shape == (3, 4)
    assert fits.covariance.shape == (3, 4, 3, 3)
    assert 0 < (fits.params["k"] == ceiling).sum() < 12
    for at in np.ndindex(3, 4):
        options = {"sigma": sigma[at], "bounds": {"k": (0, ceiling[at])}}
        one = jaxlsq.fit(decay, x[at], y[at], [y[at][0], 0.8], fixed={"c": offset[at]}, **options)
        np.testing.assert_allclose(fits[at].values, one.values, rtol=1e-7)
        np.testing.assert_allclose(fits[at].errors, one.errors, rtol=1e-6)
    assert len(fits.to_frame()) == 12


@pytest.mark.parametrize("own_x", [False, True], ids=["shared x", "own x"])
def test_polynomials_on_calendar_years(own_x):
    y = decays(300)
    y[7, 3] = np.nan
    x = 2000 + X * (np.linspace(1, 2, 300)[:, None] if own_x else 1)
    model = models.polynomial(4)
    fits = jaxlsq.fit_many(model, x, y)
    for at in (0, 7, 299):
        one = jaxlsq.fit(model, x[at] if own_x else x, y[at])
        assert_same(fits[at], one, 9)
        np.testing.assert_allclose(fits.predict([2001.0])[at], one.predict([2001.0]), rtol=1e-10)


def test_a_fit_that_covers_little_of_a_shared_x_places_its_own_basis():
    x, model = np.arange(1000.0), models.polynomial(6)
    y = np.sin(x / 5) + 0.01 * np.random.default_rng(0).normal(size=(4, len(x)))
    y[0, 12:] = np.nan
    fits = jaxlsq.fit_many(model, x, y)
    for at in (0, 1):
        assert_same(fits[at], jaxlsq.fit(model, x, y[at]))


def test_a_large_offset_in_y_is_refined_away():
    y, model = 1e11 + decays(8), models.polynomial(3)
    assert_same(jaxlsq.fit_many(model, X, y)[3], jaxlsq.fit(model, X, y[3]))


@pytest.mark.parametrize("model", [decay, models.polynomial(2)], ids=["nonlinear", "polynomial"])
def test_residuals_are_of_the_data_as_it_was_fitted(model):
    x, y = X * np.linspace(1, 2, 12).reshape(3, 4, 1), decays(3, 4)
    y[1, 2, 5] = np.nan
    weights = np.arange(len(X)) % 4
    fits, later = (jaxlsq.fit_many(model, x, y, weights=weights) for _ in range(2))
    one = jaxlsq.fit(model, x[1, 2], y[1, 2], weights=weights)
    np.testing.assert_allclose(fits.residuals[1, 2], one.residuals, atol=1e-8)
    y[0, 0, 1] += 0.01
    with pytest.raises(InputError, match="changed since the fit"):
        _ = later.residuals


def test_wide_fits_over_many_chunks_finish():
    # Batched LAPACK calls from two threads deadlock if XLA's own thread pool takes part.
    random = np.random.default_rng(0)
    x, y = random.normal(size=(3000, 30, 12)), random.normal(size=(3000, 30))
    for _ in range(20):
        fits = jaxlsq.fit_many(models.linear(intercept=False), x, y)
    assert digits(fits.values[-1], np.linalg.lstsq(x[-1], y[-1])[0]) >= 9


def test_groups_of_a_table_with_a_formula():
    pd = pytest.importorskip("pandas")
    pytest.importorskip("formulaic")
    random = np.random.default_rng(0)
    table = pd.DataFrame({"u": random.uniform(1, 2, 90), "well": random.choice(list("CAB"), 90)})
    table["v"] = np.log(table.u) * (table.well == "A") + 0.1 * random.normal(size=90)
    weights = random.uniform(1, 2, 90)
    fits = jaxlsq.fit_many("v ~ log(u)", table, by="well", weights=weights)
    assert fits.groups == ("A", "B", "C")
    for name in fits.groups:
        rows = (table.well == name).to_numpy()
        one = jaxlsq.fit("v ~ log(u)", table[rows], weights=weights[rows])
        assert_same(fits[name], one, 9)
        np.testing.assert_allclose(fits[name].predict(table), one.predict(table))
        np.testing.assert_allclose(fits.residuals[rows], one.residuals)


def test_peaks_far_apart_are_each_found_without_a_start():
    x, random = np.linspace(0, 100, 80), np.random.default_rng(0)
    centers = random.uniform(10, 90, 110)
    y = 3 * np.exp(-0.5 * ((x - centers[:, None]) / 2) ** 2) + 0.05 * random.normal(size=(110, 80))
    fits = jaxlsq.fit_many(models.gaussian(), x, y)
    np.testing.assert_allclose(fits.params["center"], centers, atol=0.2)


def stacked_fit(model, y, start, lower=-np.inf):
    """The global fit as one plain problem: the shared parameter, then each data set's own."""

    def residuals(p):
        return np.nan_to_num(model(p[0], *p[1:].reshape(len(y), 2).T[:, :, None]) - y).ravel()

    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    found = scipy.optimize.least_squares(residuals, start, "3-point", (lower, np.inf), **tight)
    free = found.x > lower + 1e-9
    variance = 2 * found.cost / (np.isfinite(y).sum() - free.sum())
    errors = np.full(len(start), np.nan)
    errors[free] = np.sqrt(
        np.diag(np.linalg.inv((found.jac.T @ found.jac)[free][:, free])) * variance
    )
    return found.x, errors


@pytest.mark.parametrize("start", [[2, 1, 1], None], ids=["start", "no start"])
def test_a_shared_rate_equals_the_stacked_problem(start):
    y = decays(12, rate=0.8)
    y[2, 5:9] = np.nan
    fits = jaxlsq.fit_many(decay, X, y, start, shared=("k",))
    right = stacked_fit(lambda k, a, c: a * np.exp(-k * X) + c, y, np.ones(25))
    assert fits.converged.all()
    for found, (shared, *own) in zip((fits.values, fits.errors), right, strict=True):
        assert digits(found, np.insert(np.reshape(own, (12, 2)), 1, shared, axis=1)) >= 6


def test_a_shared_offset_with_a_rate_for_each():
    y = decays(9)
    y += 1 - y[:, -1:]
    fits = jaxlsq.fit_many(decay, X, y, [2, 1, 1], shared="c")
    right = stacked_fit(lambda c, a, k: a * np.exp(-k * X) + c, y, np.ones(19))
    for found, (shared, *own) in zip((fits.values, fits.errors), right, strict=True):
        assert digits(found, np.insert(np.reshape(own, (9, 2)), 2, shared, axis=1)) >= 6


def test_own_parameters_on_a_bound_leave_the_shared_one_to_make_up():
    y = decays(12, rate=0.8) - 0.75
    fits = jaxlsq.fit_many(decay, X, y, [2, 1, 1], shared="k", bounds={"c": (0, None)})
    lower = np.array([-np.inf] + [-np.inf, 0] * 12)
    right = stacked_fit(lambda k, a, c: a * np.exp(-k * X) + c, y, np.ones(25), lower)
    assert fits.converged.all()
    assert 0 < (fits.params["c"] == 0).sum() < 12
    for found, (shared, *own) in zip((fits.values, fits.errors), right, strict=True):
        expected = np.insert(np.reshape(own, (12, 2)), 1, shared, axis=1)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-8)


def test_an_empty_data_set_leaves_a_global_fit_alone():
    y = decays(12, rate=0.8)
    right = jaxlsq.fit_many(decay, X, y[1:], [2, 1, 1], shared=("k",))
    y[0] = np.nan
    fits = jaxlsq.fit_many(decay, X, y, [2, 1, 1], shared=("k",))
    assert fits.status[0] == Status.TOO_FEW_ROWS
    assert digits(fits.values[1:], right.values) >= 9
    assert digits(fits.errors[1:], right.errors) >= 9


def test_a_long_run_shows_progress_in_a_terminal(monkeypatch, capsys):
    pytest.importorskip("rich")
    monkeypatch.setattr("jaxlsq.execution.batched._QUIET_CHUNKS", 1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    jaxlsq.fit_many(decay, X, decays(2000), [2, 1, 1])
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        (decays(1)[0], {}, "y must have shape"),
        (decays(40), {"sigma": np.ones(40)}, "per_fit"),
        (decays(5), {"sigma": np.ones(7)}, "sigma has shape"),
        (decays(5) * [[1], [1], [np.inf], [1], [1]], {}, "row 0 of fit 2"),
        (decays(5), {"shared": ("kk",)}, "Did you mean 'k'"),
        (decays(5), {"shared": ("a", "k", "c")}, "Every parameter is shared"),
        (decays(5), {"bounds": {"k": (0, np.array([2, 2, 2, 0.5, 2]))}}, "In fit 3"),
        (decays(1)[0], {"by": np.arange(3)}, "one label a row"),
    ],
)
def test_bad_input_names_the_cause(y, options, words):
    with pytest.raises(InputError, match=words):
        jaxlsq.fit_many(decay, X, y, [2, 1, 1], **options)

"""Profile and bootstrap intervals."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxlsq
from jaxlsq import InputError, models

sm = pytest.importorskip("statsmodels.api")

T = np.linspace(0, 3, 30)
NOISE = np.random.default_rng(2).normal(size=len(T))
Y = 3 * np.exp(-T) + 1 + 0.2 * NOISE


def decay(x, amplitude, rate, offset):
    return amplitude * jnp.exp(-rate * x) + offset


def table(intervals):
    return np.array(list(intervals.values()))


def widths(intervals):
    return np.diff(table(intervals))[:, 0]


@pytest.fixture(scope="module")
def curve():
    return jaxlsq.fit(decay, T, Y, [1, 1, 1])


def test_profile_matches_lmfit(curve):
    lmfit = pytest.importorskip("lmfit")
    start = lmfit.create_params(**curve.params)
    peer = lmfit.Minimizer(
        lambda p: p["amplitude"] * np.exp(-p["rate"] * T) + p["offset"] - Y, start
    )
    found = lmfit.conf_interval(peer, peer.leastsq(), sigmas=[0.95], min_rel_change=1e-9)
    theirs = np.array([(found[name][0][1], found[name][-1][1]) for name in curve.names])
    assert_allclose(table(curve.confint(method="profile")), theirs, rtol=1e-4)
    assert not np.allclose(table(curve.confint()), theirs, rtol=1e-2)


def test_profile_is_open_where_the_data_set_no_limit():
    fit = jaxlsq.fit(decay, T, np.exp(-5 * T) + 0.2 * NOISE, [1, 5, 0], sigma=0.35)
    low, high = fit.confint(method="profile")["rate"]
    assert 0 < low < fit.params["rate"]
    assert high == np.inf


def test_profile_stops_at_a_bound_and_starts_from_one(curve):
    free = curve.confint(method="profile")["rate"]
    limit = (curve.params["rate"] + free[1]) / 2
    fit = jaxlsq.fit(decay, T, Y, [1, 0.5, 1], bounds={"rate": (0, limit)})
    assert_allclose(fit.confint(method="profile")["rate"], (free[0], limit), rtol=1e-5)
    pressed = jaxlsq.fit(decay, T, Y, [1, 0.5, 1], bounds={"rate": (0, 0.7)})
    low, high = pressed.confint(method="profile")["rate"]
    rss = sm.OLS(Y, sm.add_constant(np.exp(-low * T))).fit().ssr
    assert high == 0.7
    assert_allclose(
        rss / pressed.rss - 1, stats.f.ppf(0.95, 1, pressed.dof) / pressed.dof, rtol=1e-4
    )


def test_profile_of_a_stock_model_is_in_the_users_parameters():
    x, outcomes = T + 10, (T + NOISE > 1.5) * 1.0
    fit = jaxlsq.fit(models.polynomial(1), x, outcomes, loss="logistic")

    def excess(intercept):
        held = sm.GLM(outcomes, x, sm.families.Binomial(), offset=np.full(len(x), intercept))
        return held.fit().deviance - fit.cost - stats.chi2.ppf(0.95, 1)

    best, reach = fit.params["c0"], 4 * fit.stderr["c0"]
    right = [optimize.brentq(excess, best, best + side * reach) for side in (-1, 1)]
    assert_allclose(fit.confint(method="profile")["c0"], right, rtol=1e-5)


def test_bootstrap_is_seeded_and_close_to_the_profile(curve):
    first, again, other = (curve.confint(method="bootstrap", seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    gap = np.abs(table(first) - table(curve.confint(method="profile")))
    assert (gap < 0.5 * curve.errors[:, None]).all()


@pytest.mark.parametrize("noise", ["missing", "sigma", "ar1", "y_covariance"])
def test_bootstrap_keeps_the_noise_model(noise):
    x, rng = np.linspace(0, 1, 200), np.random.default_rng(3)
    sigma = np.geomspace(0.1, 3, len(x))
    matrix = 0.8 ** np.abs(np.subtract.outer(np.arange(len(x)), np.arange(len(x))))
    options = {"sigma": sigma, "ar1": 0.8, "y_covariance": matrix}
    y = x + rng.normal(size=len(x)) * (sigma if noise == "sigma" else 1)
    y[::4] = np.nan
    fit = jaxlsq.fit(models.polynomial(1), x, y, **{n: v for n, v in options.items() if n == noise})
    assert_allclose(widths(fit.confint(method="bootstrap")), widths(fit.confint()), rtol=0.08)


def test_resampling_rows_allows_for_uneven_noise():
    x = np.linspace(-1, 1, 200)
    y = x + x**4 * np.random.default_rng(3).normal(size=len(x))
    fit = jaxlsq.fit(models.polynomial(1), x, y)
    rows = widths(fit.confint(method="bootstrap", resample="rows"))
    assert_allclose(rows, widths(fit.sandwich().confint()), rtol=0.08)
    assert rows[1] > 1.3 * widths(fit.confint())[1]


def test_unsound_combinations_are_refused(curve):
    robust = jaxlsq.fit(models.polynomial(1), T, Y, loss="huber", loss_scale=0.2)
    with pytest.raises(InputError, match="needs a likelihood"):
        robust.confint(method="profile")
    with pytest.raises(InputError, match="robust loss"):
        robust.confint(method="bootstrap", resample="rows")
    with pytest.raises(InputError, match="no likelihood"):
        _ = robust.aic
    with pytest.raises(InputError, match="at least 200"):
        curve.confint(0.99, "bootstrap", resamples=100)

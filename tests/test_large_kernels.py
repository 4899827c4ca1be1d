"""What runs only on many rows gives the answers of what runs on few."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import jaxlsq
from jaxlsq import models
from jaxlsq.api.inputs import arrays
from jaxlsq.execution import compiling
from jaxlsq.problem import elementary
from tests.reference import digits

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 6, 5000)
NOISE = RANDOM.normal(size=len(X))


def quickened(function):
    def quick(*args):
        return elementary.quickly(jax.make_jaxpr(function)(*args), list(args))[0]

    return quick


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_are_within_three_units_in_the_last_place(name):
    sizes = 10 ** RANDOM.uniform(-20, 15.6, 50_000)
    angles = np.concatenate([sizes, -sizes, np.arange(1, 50_000) * np.pi / 2])
    with jax.enable_x64(True):
        wave = jax.jit(quickened(getattr(jnp, name)))
        found, edges = (
            np.asarray(wave(angles)),
            np.asarray(wave(np.array([0, np.inf, np.nan, 1e300]))),
        )
    right = getattr(np, name)(angles)
    assert np.max(np.abs(found - right) / np.spacing(np.abs(right))) <= 3
    assert edges[0] == (name == "cos")
    assert np.isnan(edges[1:3]).all()
    assert np.isnan(edges[3]) or edges[3] == pytest.approx(getattr(np, name)(1e300))


def test_waves_and_powers_have_the_derivatives_of_jaxs_own():
    def function(p):
        return jnp.sin(p[0] * p[1]) * jnp.cos(p[2]) + (p[0] + p[2]) ** p[1]

    with jax.enable_x64(True):
        point = jnp.array([0.7, 2.3, 1.9])
        for order in (jax.grad, jax.hessian):
            assert digits(*(jax.jit(order(f))(point) for f in (quickened(function), function))) > 13


def test_a_power_has_the_right_slope_at_the_ends_of_its_range():
    grid = np.meshgrid([0, np.inf, 1e-30, 2.0], [-2, -0.5, 0, 0.5, 1, 2, 3.5])
    bases, exponents = np.hstack([np.reshape(grid, (2, -1)), [[-2, -2], [2, 3]]])
    with np.errstate(all="ignore"):
        right = np.where(exponents == 0, 0, exponents * bases ** (exponents - 1))
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(jax.grad(quickened(jnp.power))))(bases, exponents)
        bend = jax.jit(jax.grad(jax.grad(quickened(jnp.power))))(0.0, 2.0)
    np.testing.assert_allclose(found, right, rtol=1e-14)
    assert float(bend) == 2


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda x, a, t, b: a * jnp.exp(-((x / t) ** b)), [3, 2, 0.6]),
        (lambda x, a, k, n: a / (1 + (k / x) ** n), [3, 2, 1.7]),
        (lambda x, a, w, c: a * jnp.sin(w * 1e-8 * (x + 1.7e9)) + c * jnp.cos(x), [3, 2, 1]),
    ],
    ids=["stretched exponential", "Hill", "waves on Unix time"],
)
def test_exact_curves_from_zero_are_recovered(model, truth):
    x = X * 1e7 if truth[2] == 1 else X
    with jax.enable_x64(True):
        y = np.asarray(model(jnp.asarray(x), *truth))
    assert digits(jaxlsq.fit(model, x, y, np.multiply(truth, 1.003)).values, truth) > 11


def test_refinement_keeps_its_digits_on_many_rows():
    def quintic(x, a, b, c, d, e, f):
        return a + b * x + c * x**2 + d * x**3 + e * x**4 + f * x**5

    # Every residual appears with both signs, so the whole-number coefficients are the exact answer.
    x = np.tile(np.arange(21.0), 200)
    y = quintic(x, *[1] * 6) + np.repeat([1e7, -1e7], len(x) // 2)
    assert digits(jaxlsq.fit(quintic, x, y).values, np.ones(6)) > 14


@pytest.mark.parametrize("rows", [4097, 5 * 1023 + 1, 5 * 1023 + 2])
def test_a_long_series_counts_each_row_once(rows):
    x, weights = np.linspace(0, 1, rows), RANDOM.uniform(1, 4, rows)
    y = 1 + x + signal.lfilter([1], [1, -0.8], RANDOM.normal(size=rows)) / weights**0.5
    both = np.column_stack([x**0, x, y]) * weights[:, None] ** 0.5
    both = np.vstack([both[:1], (both[1:] - 0.8 * both[:-1]) / 0.6])
    values, rss, *_ = np.linalg.lstsq(both[:, :2], both[:, 2])
    errors = np.sqrt(np.diag(np.linalg.inv(both[:, :2].T @ both[:, :2])) * rss / (rows - 2))
    fit = jaxlsq.fit(models.polynomial(1), x, y, ar1=0.8, weights=weights)
    assert digits([*fit.values, *fit.errors, fit.cost], [*values, *errors, *rss]) > 11


@pytest.mark.parametrize(("ridge", "noise"), [(3.0, 1), (1e-3, 0), (1e6, 1)])
def test_the_residual_sum_under_a_ridge_leaves_the_penalty_out(ridge, noise):
    y = 1 + 2 * X + noise * NOISE
    fit = jaxlsq.fit(models.polynomial(1), X, y, ridge=ridge)
    assert digits(fit.rss, np.sum(fit.residuals**2)) > (12 if noise else 6)


def test_sandwich_errors_keep_a_quiet_group_beside_a_noisy_one():
    quiet = np.arange(len(X)) % 2 == 0
    y = NOISE * np.where(quiet, 1e-7, 1)
    design = np.column_stack([quiet, ~quiet]).astype(float)
    fit = jaxlsq.fit(models.linear(intercept=False), design, y).sandwich("HC0")
    right = [y[rows].std() / rows.sum() ** 0.5 for rows in (quiet, ~quiet)]
    assert digits(fit.errors, right) > 8


def test_a_band_takes_each_rows_own_noise_across_chunks():
    fit = jaxlsq.fit(models.polynomial(1), X, X + NOISE, sigma=1.0)
    x, sigma = np.linspace(0, 6, 150_001), np.linspace(1, 2, 150_001)
    low, high = fit.interval(x, "prediction", sigma=sigma)
    design = np.column_stack([x**0, x])
    variance = np.sum(design @ fit.covariance * design, axis=1) + sigma**2
    assert digits(high - low, 2 * 1.959963984540054 * np.sqrt(variance)) > 12
    np.testing.assert_allclose((high + low) / 2, design @ fit.values, atol=1e-12)


def test_a_band_on_no_rows_or_with_vast_noise():
    fit = jaxlsq.fit(models.polynomial(1), X, X + NOISE, sigma=1.0, dtype="float32")
    assert fit.interval(X[:0], "prediction", sigma=X[:0])[0].shape == (0,)
    assert fit.interval(1.0, "prediction", sigma=1e20)[1] == pytest.approx(1.96e20, rel=1e-4)


def test_a_fit_copies_y_when_x_stays_on_a_device(monkeypatch):
    monkeypatch.setattr(arrays, "_on_host", lambda array: False)
    y = X + NOISE
    with jax.enable_x64(True):
        fit = jaxlsq.fit(models.polynomial(1), jnp.asarray(X), y)
    y[:] = 0
    assert digits(np.sum(np.asarray(fit.residuals) ** 2), fit.rss) > 12


def test_a_traced_lstsq_leaves_out_missing_rows_of_the_matrix():
    a, b = np.column_stack([X**0, X]), X + NOISE
    a[[0, 3000], 1] = np.nan
    kept = ~np.isnan(a[:, 1])
    with jax.enable_x64(True):
        slope, gradient = jax.jit(jax.value_and_grad(lambda b: jaxlsq.lstsq(a, b)[0][1]))(b)
    assert digits(slope, np.linalg.lstsq(a[kept], b[kept])[0][1]) > 12
    right = np.zeros(len(X))
    right[kept] = np.linalg.pinv(a[kept])[1]
    np.testing.assert_allclose(gradient, right, atol=1e-15)


def test_fractional_outcomes_keep_their_entropy_in_the_deviance():
    share = 1 / (1 + np.exp(3 - X))
    fit = jaxlsq.fit(models.polynomial(1), X, share, loss="logistic")
    assert digits(fit.values, [-3, 1]) > 8
    assert abs(fit.cost) < 1e-9


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux limits memory maps")
def test_old_programs_are_freed_before_memory_maps_run_out(monkeypatch):
    def maps():
        return len(Path("/proc/self/maps").read_text().splitlines())

    for power in range(2, 6):
        jaxlsq.fit(lambda x, a, power=power: a * jnp.tanh(x) ** power, X[:20], X[:20])
    crowded = maps()
    monkeypatch.setattr(compiling, "_MOST_MAPS", crowded - 1)
    fit = jaxlsq.fit(lambda x, a: a * jnp.tanh(x) ** 7, X[:20], 2 * np.tanh(X[:20]) ** 7)
    assert digits(fit.values, [2]) > 13
    assert maps() < crowded

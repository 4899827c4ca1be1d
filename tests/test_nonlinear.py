"""The trust region: bounds, losses, several outputs, and residual functions."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxlsq
from jaxlsq import FitError, FitWarning, Status, models
from tests.reference import digits

X = np.linspace(0, 4, 60)
NOISE = np.random.default_rng(0).normal(size=60)
Y = 3 * np.exp(-1.2 * X) + 0.5 + 0.05 * NOISE
START = np.array([2.0, 1.0, 0.0])
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "cs"}


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


def misfit(p, y=Y):
    return p[0] * np.exp(-p[1] * X) + p[2] - y


@pytest.mark.parametrize("seed", range(6))
def test_units_and_row_order_do_not_matter(seed):
    random = np.random.default_rng(seed)
    (width, height), order = 10 ** random.uniform(-30, 30, 2), random.permutation(60)
    factors = np.array([height, 1 / width, height])
    plain = jaxlsq.fit(decay, X, Y, START)
    changed = jaxlsq.fit(decay, width * X[order], height * Y[order], START * factors)
    assert digits(changed.values, plain.values * factors) >= 11
    assert digits(changed.errors, plain.errors * factors) >= 9
    assert np.all(np.diff(plain.history) <= 1e-14 * plain.rss)


def test_an_active_bound_is_reported_and_acts_as_a_fixed_value():
    bounded = jaxlsq.fit(decay, X, Y, START, bounds={"c": (0, 0.3), "k": (0, None)})
    fixed = jaxlsq.fit(decay, X, Y, START[:2], fixed={"c": 0.3})
    assert bounded.at_bounds == ("c",)
    assert bounded.params["c"] == 0.3
    np.testing.assert_allclose(bounded.values, fixed.values, rtol=1e-10)
    np.testing.assert_allclose(bounded.errors, [*fixed.errors[:2], np.nan], rtol=1e-8)
    assert "bound" in bounded.summary()


@pytest.mark.parametrize("seed", range(10))
def test_non_negative_least_squares(seed):
    random = np.random.default_rng(seed)
    a, b = random.uniform(size=(30, 12)), random.normal(size=30) + 1
    fit = jaxlsq.fit(models.linear(intercept=False), a, b, bounds={"coef": (0, None)})
    np.testing.assert_allclose(fit.values, scipy.optimize.nnls(a, b)[0], atol=1e-11)


def test_backs_off_from_points_where_the_model_is_undefined():
    fit = jaxlsq.fit("a * log(x + b)", X, 2 * np.log(X + 1e-3), {"a": 1, "b": 5})
    np.testing.assert_allclose(fit.values, [2, 1e-3], rtol=1e-10)


def test_a_start_on_a_plateau_is_left_or_reported_but_never_success():
    y = 3 * np.exp(-0.5 * ((X - 2) / 0.2) ** 2)
    with pytest.raises(FitError, match="plateau"):
        jaxlsq.fit(models.gaussian(), X, y, [1, 100, 0.2], max_steps=2000)
    np.testing.assert_allclose(
        jaxlsq.fit(models.gaussian(), X, y, [1, 100, 0.2]).values, [3, 2, 0.2]
    )


def test_flat_data_leaves_the_rate_undetermined():
    with pytest.warns(FitWarning, match="cannot determine"):
        fit = jaxlsq.fit(decay, X, np.full(60, 2.0), START)
    assert "k" in fit.undetermined


@pytest.mark.parametrize(
    ("loss", "tuning"), [("soft_l1", 1.287), ("cauchy", 2.385), ("arctan", 2.571)]
)
def test_robust_losses_at_a_given_scale(loss, tuning):
    y = Y + 2 * (np.arange(60) % 9 == 4)
    fit = jaxlsq.fit(decay, X, y, START, loss=loss, loss_scale=0.05)
    settings = {"args": (y,), "loss": loss, "f_scale": 0.05 * tuning, **TIGHT}
    assert digits(fit.values, scipy.optimize.least_squares(misfit, [3, 1, 0.5], **settings).x) >= 7


@pytest.mark.parametrize("loss", ["huber", "mm"])
def test_robust_losses_with_no_scale_and_no_start(loss):
    fit = jaxlsq.fit(decay, X, Y + 2 * (np.arange(60) % 9 == 4), loss=loss)
    np.testing.assert_allclose(fit.values, [3, 1.2, 0.5], atol=0.05)
    assert 0.04 < fit.loss_scale < 0.08


def test_poisson_counts_have_the_likelihood_optimum_and_errors():
    counts = np.random.default_rng(0).poisson(40 * np.exp(-1.5 * X) + 0.5)
    fit = jaxlsq.fit(decay, X, counts, loss="poisson")
    (a, k, _), mean = fit.values, fit.predict(X)
    jacobian = np.stack([np.exp(-k * X), -a * X * np.exp(-k * X), X**0])
    np.testing.assert_allclose(jacobian @ (counts / mean - 1), 0, atol=1e-8)
    np.testing.assert_allclose(
        fit.covariance, np.linalg.inv(jacobian / mean @ jacobian.T), rtol=1e-7
    )


def test_separated_outcomes_are_not_success():
    with pytest.raises(FitError, match="separated") as raised:
        jaxlsq.fit(models.polynomial(1), X, X > 2, loss="logistic")
    assert raised.value.fit.status == Status.SEPARATED


def test_a_complex_spectrum_equals_its_two_parts_side_by_side():
    def impedance(w, series, r, c):
        return series + r / (1 + 1j * w * r * c)

    def parts(w, series, r, c):
        z = impedance(w, series, r, c)
        return jnp.stack([z.real, z.imag], axis=1)

    w = np.logspace(1, 6, 60)
    z = impedance(w, 20, 1e3, 1e-6) + NOISE + 1j * NOISE[::-1]
    whole = jaxlsq.fit(impedance, w, z)
    apart = jaxlsq.fit(parts, w, np.column_stack([z.real, z.imag]), [10, 500, 2e-6])
    np.testing.assert_allclose(
        [whole.values, whole.errors], [apart.values, apart.errors], rtol=1e-8
    )
    np.testing.assert_allclose(whole.values, [20, 1e3, 1e-6], rtol=0.02)
    assert (whole.n_rows, whole.dof, whole.residuals.dtype) == (60, 117, complex)


def test_large_data_matches_scipy():
    x = np.linspace(0, 4, 400_003)
    y = 3 * np.exp(-1.2 * x) + 0.5 + 0.05 * np.random.default_rng(0).normal(size=len(x))
    fit = jaxlsq.fit(decay, x, y, START)
    values, covariance = scipy.optimize.curve_fit(lambda x, a, k, c: a * np.exp(-k * x) + c, x, y)
    assert digits(fit.values, values) >= 7
    assert digits(fit.covariance, covariance) >= 4


def test_least_squares_takes_any_pytree():
    def rosenbrock(point, steepness):
        return {"valley": steepness * (point[1][0] - point[0] ** 2), "floor": 1 - point[0]}

    fit = jaxlsq.least_squares(rosenbrock, (-1.2, np.ones(1)), args=(100.0,))
    assert fit.params[0] == pytest.approx(1, abs=1e-13)
    assert fit.params[1].shape == (1,)


def on_numpy(x, a, k, c):
    return a * np.exp(-k * x) + c


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": START, "sigma": 0.05 + X / 50},
        {"p0": START, "sigma": 0.05 + X / 50, "absolute_sigma": True},
        {"p0": START, "sigma": 0.01 * 0.5 ** np.abs(np.subtract.outer(X, X) * 15)},
        {"p0": START, "bounds": (0, [5, 5, 0.3])},
        {"p0": START, "method": "trf", "loss": "soft_l1", "f_scale": 0.05},
    ],
    ids=["plain", "sigma", "absolute", "covariance", "bounds", "loss"],
)
def test_curve_fit_means_what_scipy_means(options):
    ours = jaxlsq.curve_fit(decay, X, Y, full_output=True, **options)
    tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
    theirs = scipy.optimize.curve_fit(on_numpy, X, Y, full_output=True, **options, **tight)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-4)
    np.testing.assert_allclose(ours[2]["fvec"], theirs[2]["fvec"], atol=1e-5)


def test_curve_fit_takes_predictors_by_row_and_raises_as_scipy_does():
    values, _ = jaxlsq.curve_fit(lambda x, *p: p[0] * x[0] + p[1] * x[1], (X, Y), X - 2 * Y, [0, 0])
    np.testing.assert_allclose(values, [1, -2])
    gappy = np.where(X > 3, np.nan, Y)
    with pytest.raises(ValueError, match="NaN"):
        jaxlsq.curve_fit(decay, X, gappy, START)
    omitted, _ = jaxlsq.curve_fit(decay, X, gappy, START, nan_policy="omit")
    np.testing.assert_allclose(omitted, jaxlsq.fit(decay, X, gappy, START).values)
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        jaxlsq.curve_fit(decay, X, Y, START, maxfev=2)

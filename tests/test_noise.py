"""Correlated errors and errors in x, against published answers, statsmodels and odrpack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, optimize, stats

import jaxlsq
from jaxlsq import InputError, models
from tests.reference import digits, load_csv, load_json

ROWS, LINE = 98, models.polynomial(1)  # as many as Lake Huron has, so that they share programs
RNG = np.random.default_rng(7)
T = np.linspace(0, 4, ROWS)
SIGMA = RNG.uniform(0.05, 0.2, ROWS)
NOISE = RNG.normal(size=(4, ROWS))
LAGS = np.abs(np.subtract.outer(np.arange(ROWS), np.arange(ROWS)))
COVARIANCE = (0.7 * np.exp(-((LAGS / 6) ** 2)) + 0.3 * (LAGS == 0)) * np.outer(SIGMA, SIGMA)
ERRORS = np.linalg.cholesky(COVARIANCE) @ NOISE[0]
Y = 1 + 0.5 * T + ERRORS
DESIGN = np.vander(T, 2, increasing=True)
MISSING = np.isin(np.arange(ROWS), [0, 10, 11, 12, 40, ROWS - 1])


def decay(x, amplitude, rate, offset):
    return amplitude * jnp.exp(-rate * x) + offset


def on_numpy(x, values):
    return values[0] * np.exp(-values[1] * x) + values[2]


DECAY = on_numpy(T, [3, 0.8, 1])
BLURRED = {"x": T + 0.05 * NOISE[1], "y": DECAY + SIGMA * NOISE[2], "start": [2.0, 0.5, 0.5]}


def expected(name):
    return load_json("classic/expected.json")[name]["results"]


def gls(y, covariance, used=slice(None)):
    sm = pytest.importorskip("statsmodels.api")
    return sm.GLS(y[used], DESIGN[used], covariance[used][:, used]).fit()


def assert_same_regression(ours, theirs):
    names = {"values": "params", "errors": "bse", "r_squared": "rsquared", "log_likelihood": "llf"}
    for name, their_name in names.items():
        assert digits(getattr(ours, name), getattr(theirs, their_name)) > 8, name
    assert ours.dof == theirs.df_resid


def assert_same_as_odrpack(ours, function, x, y, start, **options):
    odrpack = pytest.importorskip("odrpack")
    tight = {"sstol": 1e-15, "partol": 1e-15, "diff_scheme": "central", "maxit": 500}
    theirs = odrpack.odr_fit(function, x, y, np.array(start, float), **tight, **options)
    assert digits(ours.values, theirs.beta) > 6
    assert digits(ours.rss, theirs.sum_square) > 9
    return theirs


@pytest.mark.parametrize(
    ("ar1", "case", "least"), [(0.8, "gls_fixed_rho", 8), (True, "ar1_reml", 4)]
)
def test_lake_huron(ar1, case, least):
    data, right = load_csv("classic/lake_huron.csv"), expected("lake_huron")[case]
    fit = jaxlsq.fit(LINE, data["year"] - 1920, data["level"], ar1=ar1)
    assert digits(fit.values, list(right["params"].values())) > least
    assert digits(fit.errors, list(right["std_errors"].values())) > least
    assert digits([fit.rho, fit.reduced_chi_square**0.5], [right["rho"], right["sigma"]]) > least
    assert f"AR(1) rho {right['rho']:.4g}" in fit.summary()


def test_a_dense_covariance_matches_statsmodels_and_is_absolute_by_default():
    theirs = gls(Y, COVARIANCE)
    relative = jaxlsq.fit(LINE, T, Y, y_covariance=COVARIANCE, noise_scale="estimated")
    assert_same_regression(relative, theirs)
    absolute = jaxlsq.fit(LINE, T, Y, y_covariance=COVARIANCE)
    assert digits(absolute.covariance, theirs.normalized_cov_params) > 8
    density = stats.multivariate_normal.logpdf(absolute.residuals, cov=COVARIANCE)
    assert digits(absolute.log_likelihood, density) > 8


@pytest.mark.parametrize("noise", ["y_covariance", "ar1", "negative ar1", "weighted ar1"])
def test_missing_rows_keep_their_gap(noise):
    options, covariance = {
        "y_covariance": ({"y_covariance": COVARIANCE, "noise_scale": "estimated"}, COVARIANCE),
        "ar1": ({"ar1": 0.7}, 0.7**LAGS),
        "negative ar1": ({"ar1": -0.5}, (-0.5) ** LAGS),
        "weighted ar1": ({"ar1": 0.7, "weights": SIGMA**-2}, 0.7**LAGS * np.outer(SIGMA, SIGMA)),
    }[noise]
    early = np.arange(ROWS) < 12
    x, y = np.where(MISSING & ~early, np.nan, T), np.where(MISSING & early, np.nan, Y)
    fit = jaxlsq.fit(LINE, x, y, **options)
    assert_same_regression(fit, gls(Y, covariance, ~MISSING))
    assert fit.n_dropped == MISSING.sum()


def test_an_estimated_rho_maximises_the_restricted_likelihood_across_gaps():
    def deviance(rho):
        peer = gls(Y, rho**LAGS, ~MISSING)
        correlation = np.linalg.slogdet((rho**LAGS)[~MISSING][:, ~MISSING])[1]
        information = -np.linalg.slogdet(peer.normalized_cov_params)[1]
        return peer.df_resid * np.log(peer.ssr) + correlation + information

    right = optimize.minimize_scalar(deviance, bounds=(0, 0.99), options={"xatol": 1e-9}).x
    assert digits(jaxlsq.fit(LINE, T, np.where(MISSING, np.nan, Y), ar1=True).rho, right) > 5


def test_a_long_series_needs_no_matrix():
    from scipy import signal

    x = np.linspace(0, 1, 300_000)
    y = 1 + x + signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=len(x)))
    rows = np.column_stack([x**0, x, y])
    whitened = np.vstack([rows[:1] * (1 - 0.9**2) ** 0.5, rows[1:] - 0.9 * rows[:-1]])
    right = np.linalg.lstsq(whitened[:, :2], whitened[:, 2])[0]
    assert digits(jaxlsq.fit(LINE, x, y, ar1=0.9).values, right) > 9


def test_a_nonlinear_model_takes_correlated_noise():
    y, root = DECAY + ERRORS, np.linalg.cholesky(COVARIANCE)
    right = optimize.least_squares(
        lambda values: linalg.solve_triangular(root, on_numpy(T, values) - y, lower=True),
        [2, 1, 1],
        jac="cs",
        **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
    )
    fit = jaxlsq.fit(decay, T, y, [2, 1, 1], y_covariance=COVARIANCE)
    assert digits(fit.values, right.x) > 7
    assert digits(fit.covariance, np.linalg.inv(right.jac.T @ right.jac)) > 7


@pytest.fixture(scope="module")
def york():
    data = load_csv("classic/pearson_york.csv")
    return data["x"], data["y"], {"sigma": data["sy"], "x_sigma": data["sx"]}


def test_yorks_line(york):
    x, y, errors = york
    fit, right = jaxlsq.fit(LINE, x, y, **errors), expected("pearson_york")["york"]
    assert digits(fit.values, [right["intercept"], right["slope"]]) > 7
    assert digits(fit.errors, list(right["std_errors_absolute"].values())) > 7
    assert digits(fit.rss, right["chi_squared"]) > 7
    assert fit.dof == right["degrees_of_freedom"]
    scaled = jaxlsq.fit(LINE, x, y, **errors, noise_scale="estimated")
    assert (
        digits(scaled.errors, list(right["std_errors_scaled_by_reduced_chi_squared"].values())) > 7
    )


def test_equal_errors_minimise_the_perpendicular_distances(york):
    fit = jaxlsq.fit(LINE, *york[:2], sigma=1.0, x_sigma=1.0)
    right = expected("pearson_york")["unweighted_orthogonal"]
    assert digits(fit.values, [right["intercept"], right["slope"]]) > 7
    assert digits(fit.rss, right["sum_squared_distances"]) > 7


def test_an_orthogonal_line_is_the_same_whichever_variable_is_x(york):
    x, y, errors = york
    intercept, slope = jaxlsq.fit(LINE, x, y, **errors).values
    swapped = jaxlsq.fit(LINE, 1e9 * y, x, sigma=errors["x_sigma"], x_sigma=1e9 * errors["sigma"])
    assert digits(swapped.values, [-intercept / slope, 1e-9 / slope]) > 9


def test_the_profile_of_an_orthogonal_fit_follows_its_own_cost(york):
    x, y, errors = york
    fit = jaxlsq.fit(LINE, x, y, **errors)
    for slope in fit.confint(method="profile")["c1"]:
        weights = 1 / (errors["sigma"] ** 2 + (slope * errors["x_sigma"]) ** 2)
        misses = y - slope * x - np.average(y - slope * x, weights=weights)
        assert digits(weights @ misses**2 - fit.rss, stats.chi2.ppf(0.95, 1)) > 5


def test_an_orthogonal_fit_can_be_differentiated(york):
    x, y, errors = york

    def slope(y):
        return jaxlsq.fit(LINE, x, y, **errors).params["c1"]

    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.grad(slope))(y))
    right = [(slope(y + step) - slope(y - step)) / 2e-4 for step in 1e-4 * np.eye(len(y))]
    assert digits(found, right) > 5


@pytest.mark.parametrize("missing", [False, True])
def test_a_nonlinear_orthogonal_fit_matches_odrpack(missing):
    x, y, start = BLURRED.values()
    used = ~(MISSING & missing)
    ours = jaxlsq.fit(decay, x, np.where(used, y, np.nan), start, sigma=SIGMA, x_sigma=0.05)
    weights = {"weight_x": 0.05**-2, "weight_y": SIGMA[used] ** -2}
    theirs = assert_same_as_odrpack(ours, on_numpy, x[used], y[used], start, **weights)
    assert digits(ours.covariance, theirs.cov_beta) > 6


def test_a_bounded_orthogonal_fit_matches_odrpack():
    ours = jaxlsq.fit(decay, **BLURRED, sigma=SIGMA, x_sigma=0.05, bounds={"rate": (0, 0.7)})
    # odrpack's own bounds stall where they are first met, so it is told to hold the rate there.
    options = {"weight_x": 0.05**-2, "weight_y": SIGMA**-2, "fix_beta": np.arange(3) == 1}
    x, y, _ = BLURRED.values()
    theirs = assert_same_as_odrpack(ours, on_numpy, x, y, [2, 0.7, 0.5], **options)
    assert digits(ours.errors[::2], theirs.cov_beta.diagonal()[::2] ** 0.5) > 6
    assert ours.at_bounds == ("rate",)


@pytest.mark.parametrize("exact", [False, True])
def test_several_predictors_match_odrpack(exact):
    def surface(x, values):
        return values[0] * np.exp(-values[1] * x[0]) + values[2] * x[0] * x[1]

    true = np.stack([T, np.cos(7 * T)])
    spread = np.stack([np.full(ROWS, 0.05), SIGMA / 2])
    x, y = true + spread * NOISE[:2], surface(true, [3, 0.8, 0.5]) + SIGMA * NOISE[2]
    x_sigma = {"u": 0.05} if exact else {"u": 0.05, "v": spread[1]}
    table, start = {"u": x[0], "v": x[1]}, [2, 1, 1]
    ours = jaxlsq.fit("a*exp(-k*u) + b*u*v", table, y, start, sigma=SIGMA, x_sigma=x_sigma)
    options = {"weight_x": spread**-2, "weight_y": SIGMA**-2, "fix_x": np.array([False, exact])}
    theirs = assert_same_as_odrpack(ours, surface, x, y, start, **options)
    assert digits(ours.covariance, theirs.cov_beta) > 6


def test_each_point_is_measured_to_the_nearest_part_of_a_sharp_curve():
    x, y = T + 0.1 * NOISE[0], 2 * np.sin(2 * T + 0.3) + 0.02 * NOISE[1]
    fit = jaxlsq.fit("a*sin(w*x + p)", x, y, [2, 2, 0.3], sigma=0.02, x_sigma=0.1)
    (a, w, p), shifts = fit.values, np.linspace(-5, 5, 50_001)[:, None]
    squares = shifts**2 + ((y - a * np.sin(w * (x + 0.1 * shifts) + p)) / 0.02) ** 2
    assert digits(fit.rss, squares.min(axis=0).sum()) > 5


def test_an_exact_x_gives_the_ordinary_fit():
    orthogonal = jaxlsq.fit(decay, **BLURRED, sigma=SIGMA, x_sigma=0.0)
    ordinary = jaxlsq.fit(decay, **BLURRED, sigma=SIGMA)
    assert digits([orthogonal.values, orthogonal.errors], [ordinary.values, ordinary.errors]) > 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y_covariance": np.triu(COVARIANCE)}, "y_covariance is not symmetric"),
        ({"y_covariance": -COVARIANCE}, "y_covariance is not positive definite"),
        ({"y_covariance": np.eye(ROWS) + 0.9 * (LAGS == 1)}, "not positive definite"),
        ({"y_covariance": np.ones((ROWS, ROWS))}, "not positive definite"),
        ({"y_covariance": np.cov(RNG.normal(size=(ROWS, ROWS)))}, "not positive definite"),
        ({"y_covariance": np.where(LAGS == 3, np.nan, COVARIANCE)}, "must be finite"),
        ({"y_covariance": SIGMA**2}, r"shape \(98, 98\)"),
        ({"y_covariance": COVARIANCE, "sigma": SIGMA}, "y_covariance and sigma conflict"),
        ({"y_covariance": COVARIANCE, "weights": SIGMA}, "y_covariance and weights conflict"),
        ({"y_covariance": COVARIANCE, "ar1": 0.5}, "y_covariance and ar1 conflict"),
        ({"y_covariance": COVARIANCE, "x_sigma": 0.1}, "y_covariance and x_sigma conflict"),
        ({"ar1": True, "x_sigma": 0.1}, "ar1 and x_sigma conflict"),
        ({"sigma": SIGMA, "weights": SIGMA}, "sigma or weights, not both"),
        ({"ar1": 0.5, "loss": "huber"}, "ar1 conflicts with any loss"),
        ({"ar1": 1.0}, "ar1 must be a number between -1 and 1"),
        ({"x_sigma": -0.1}, "x_sigma is negative"),
        ({"x_sigma": SIGMA[:5]}, "x_sigma has shape"),
        ({"x_sigma": {"t": 0.1}}, "x_sigma names 't'"),
        ({"x_sigma": 0.1, "method": "qr"}, "no closed form with x_sigma"),
    ],
)
def test_bad_noise_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        jaxlsq.fit(LINE, T, Y, **options)


@pytest.mark.parametrize(
    ("formula", "x_sigma", "message"),
    [("y ~ a + I(a**2)", {"a": 0.1}, "as an expression"), ("y ~ a + g", 0.1, "category g")],
)
def test_a_formula_refuses_errors_in_x_that_its_encoding_would_hide(formula, x_sigma, message):
    pytest.importorskip("formulaic")
    table = {"a": np.arange(6.0), "g": list("uvuvuv"), "y": np.arange(6.0) ** 2}
    with pytest.raises(jaxlsq.InputError, match=message):
        jaxlsq.fit(formula, table, x_sigma=x_sigma)

"""Statistics, Wald intervals, bands and derived quantities, against statsmodels."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlsq
from jaxlsq import InputError, models

sm = pytest.importorskip("statsmodels.api")

ROWS = 60
RNG = np.random.default_rng(4)
X = RNG.normal(size=(ROWS, 3)) @ [[1, 0.6, 0], [0, 1, 0.3], [0, 0, 2]] + [5, 0, -2]
WEIGHTS = RNG.uniform(0.3, 3, ROWS)
Y = 1 + X @ [0.5, -1, 0.1] + RNG.normal(size=ROWS) / np.sqrt(WEIGHTS)
DESIGN, NEW = sm.add_constant(X), RNG.normal(size=(5, 3))
CORRELATION = 0.6 ** np.abs(np.subtract.outer(np.arange(ROWS), np.arange(ROWS)))
T = np.linspace(0, 5, ROWS)
DECAY = 3 * np.exp(-0.8 * T) + 1 + 0.1 * RNG.normal(size=ROWS)

PAIRS = {
    "ordinary": (models.linear(), {}, sm.OLS(Y, DESIGN)),
    "weighted": (models.linear(), {"weights": WEIGHTS}, sm.WLS(Y, DESIGN, WEIGHTS)),
    "no intercept": (models.linear(intercept=False), {}, sm.OLS(Y, X)),
    "correlated": (models.linear(), {"ar1": 0.6}, sm.GLS(Y, DESIGN, CORRELATION)),
}


def decay(x, amplitude, rate, offset):
    return amplitude * jnp.exp(-rate * x) + offset


def same(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8)


def flat(by_name):
    return np.concatenate([np.ravel(value) for value in by_name.values()])


def ends(intervals):
    return np.concatenate([np.reshape(pair, (2, -1)).T for pair in intervals.values()])


@pytest.fixture(scope="module")
def line():
    return jaxlsq.fit(models.linear(), X, Y)


@pytest.fixture(scope="module")
def curve():
    return jaxlsq.fit(decay, T, DECAY, [1, 1, 1])


@pytest.mark.parametrize("case", PAIRS)
def test_statistics_match_statsmodels(case):
    model, options, peer = PAIRS[case]
    ours, theirs = jaxlsq.fit(model, X, Y, **options), peer.fit()
    same(flat(ours.t_values), theirs.tvalues)
    same(flat(ours.p_values), theirs.pvalues)
    same(ends(ours.confint(0.9)), theirs.conf_int(0.1))
    same(ours.correlation, theirs.cov_params() / np.outer(theirs.bse, theirs.bse))
    names = {
        "adjusted_r_squared": "rsquared_adj",
        "reduced_chi_square": "scale",
        "f_statistic": "fvalue",
        "f_p_value": "f_pvalue",
        "log_likelihood": "llf",
    }
    for name in [*names, "aic", "bic", "condition_number"]:
        same(getattr(ours, name), getattr(theirs, names.get(name, name)))


@pytest.mark.parametrize("case", ["ordinary", "weighted", "no intercept"])
@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_sandwich_errors_match_statsmodels(case, kind):
    model, options, peer = PAIRS[case]
    ours = jaxlsq.fit(model, X, Y, **options).sandwich(kind)
    theirs = peer.fit(cov_type=kind, use_t=True)
    same(ours.covariance, theirs.cov_params())
    same(ends(ours.confint()), theirs.conf_int())
    same(ours.f_statistic, theirs.fvalue)
    same(ours.interval(X[:4])[1], theirs.get_prediction(peer.exog[:4]).conf_int()[:, 1])
    assert kind in ours.summary()


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_bands_match_statsmodels(weights):
    ours = jaxlsq.fit(models.linear(), X, Y, weights=weights)
    new = {} if weights is None else {"weights": weights[:5]}
    peer = PAIRS["ordinary" if weights is None else "weighted"][2].fit()
    theirs = peer.get_prediction(sm.add_constant(NEW), **new)
    same(np.transpose(ours.interval(NEW, level=0.8)), theirs.conf_int(alpha=0.2))
    same(np.transpose(ours.interval(NEW, "prediction", **new)), theirs.conf_int(obs=True))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_likelihood_losses_match_statsmodels(loss):
    rng, link = np.random.default_rng(1), X @ [0.2, -0.5, 0.1]
    if loss == "logistic":
        y, family = rng.binomial(1, 1 / (1 + np.exp(-link))), sm.families.Binomial()
        ours = jaxlsq.fit(models.linear(), X, y, loss=loss)
    else:
        y, family = rng.poisson(np.exp(link)), sm.families.Poisson()
        ours = jaxlsq.fit(lambda x, a, b: jnp.exp(a + x @ b), X, y, [0.0, np.zeros(3)], loss=loss)
    peer = sm.GLM(y, DESIGN, family)
    theirs = peer.fit(peer.fit(tol=1e-14).params, tol=1e-14)
    same(flat(ours.p_values), theirs.pvalues)
    same([ours.log_likelihood, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic_llf])
    same(ours.reduced_chi_square, theirs.deviance / theirs.df_resid)
    same(ours.leverage, theirs.get_influence().hat_matrix_diag)
    same(ours.cooks_distance, theirs.get_influence().cooks_distance[0])
    same(ours.sandwich("HC0").errors, peer.fit(theirs.params, cov_type="HC0").bse)
    if loss == "logistic":
        same(np.transpose(ours.interval(X)), theirs.get_prediction(DESIGN).conf_int())
    with pytest.raises(InputError, match="discrete"):
        ours.interval(X, "prediction")


def test_known_noise_uses_the_normal_distribution_and_its_likelihood():
    from scipy import stats

    sigma = WEIGHTS**-0.5
    fit = jaxlsq.fit(models.linear(), X, Y, sigma=sigma)
    same(ends(fit.confint())[:, 1], fit.values + stats.norm.ppf(0.975) * fit.errors)
    same(fit.log_likelihood, stats.norm.logpdf(fit.residuals, scale=sigma).sum())
    same(fit.interval(X, "prediction"), fit.interval(X, "prediction", sigma=sigma))
    with pytest.raises(InputError, match="sigma= or weights="):
        fit.interval(NEW, "prediction")
    uniform = jaxlsq.fit(models.linear(), X, Y, sigma=2.0)
    same(uniform.interval(NEW, "prediction"), uniform.interval(NEW, "prediction", sigma=2))


def test_bands_of_degree_eight_do_not_depend_on_the_origin():
    years, new = np.arange(1960.0, 1960 + ROWS), np.linspace(1955, 2024, 30)
    raw, centred = (jaxlsq.fit(models.polynomial(8), years - at, DECAY) for at in (0, 1990))
    peer = sm.OLS(DECAY, np.vander((years - 1990) / 30, 9)).fit()
    right = peer.get_prediction(np.vander((new - 1990) / 30, 9)).conf_int(obs=True).T
    assert_allclose(raw.interval(new, "prediction"), right, rtol=1e-9)
    assert_allclose(centred.interval(new - 1990, "prediction"), right, rtol=1e-9)


def test_nonlinear_band_follows_the_jacobian(curve):
    amplitude, rate, _ = curve.values
    jacobian = np.stack([np.exp(-rate * T), -amplitude * T * np.exp(-rate * T), T**0], axis=1)
    theirs = sm.OLS(curve.residuals, jacobian).fit().get_prediction(jacobian)
    same(np.subtract(*curve.interval(T)[::-1]), np.diff(theirs.conf_int())[:, 0])


@pytest.mark.parametrize(
    "function",
    [
        "amplitude / rate",
        lambda p: p["amplitude"] / p["rate"],
        lambda rate, amplitude: amplitude / rate,
        lambda offset: offset["amplitude"] / offset["rate"],
    ],
)
def test_derive_carries_the_covariance(curve, function):
    amplitude, rate, _ = curve.values
    gradient = np.array([1 / rate, -amplitude / rate**2, 0])
    same(
        curve.derive(function), [amplitude / rate, (gradient @ curve.covariance @ gradient) ** 0.5]
    )


def test_derive_takes_pytrees_and_fixed_parameters(line):
    value, error = line.derive(lambda p: {"double": 2 * p["coef"], "same": p["intercept"]})
    same(value["double"], 2 * line.params["coef"])
    same(flat(error), [*2 * line.stderr["coef"], line.stderr["intercept"]])
    held = jaxlsq.fit(models.linear(), X, Y, fixed={"intercept": 1.0})
    same(held.derive(lambda p: p["intercept"] + p["coef"][1]).stderr, held.stderr["coef"][1])
    assert held.confint()["intercept"] == (1, 1)
    assert np.isnan(held.t_values["intercept"])


def test_only_what_the_data_cannot_fix_has_an_infinite_error():
    twice = np.column_stack([X[:, :2], 2 * X[:, 0] + 3])
    with pytest.warns(jaxlsq.FitWarning):
        fit = jaxlsq.fit(models.linear(), twice, Y)
    theirs = sm.OLS(Y, DESIGN[:, :3]).fit()
    same(np.transpose(fit.interval(twice)), theirs.get_prediction().conf_int())
    assert np.isinf(fit.interval(NEW)).all()
    errors = fit.derive(lambda coef: [coef[0] + 2 * coef[2], coef[1], coef[0]]).stderr
    same(errors, [*theirs.bse[1:], np.inf])
    assert fit.condition_number == np.inf


def test_intervals_need_no_data(curve):
    bare = jax.tree.map(lambda leaf: leaf, curve)
    same(bare.interval(T, "prediction"), curve.interval(T, "prediction"))
    same(bare.derive("1 / rate"), curve.derive("1 / rate"))
    assert "AIC" in bare.summary()
    with pytest.raises(InputError, match="need the data"):
        bare.confint(method="profile")


def test_intervals_work_inside_jit(curve):
    def inside(fit):
        return fit.interval(T[:3], "prediction"), fit.confint(), fit.derive("1/rate"), fit.p_values

    with jax.enable_x64(True):
        jax.tree.map(same, jax.jit(inside)(curve), inside(curve))


def test_many_fits_each_match_their_own(curve):
    scales = np.arange(1.0, 7).reshape(2, 3)
    offsets = {"offset": scales * curve.params["offset"]}
    many = jaxlsq.fit_many(decay, T, scales[..., None] * DECAY, [5, 1, 1])
    assert_allclose(many.predict(T), scales[..., None] * curve.predict(T), rtol=1e-6)
    band = scales * curve.interval(2.0, "prediction")[0]
    assert_allclose(many.interval(2.0, "prediction")[0], band, rtol=1e-6)
    assert_allclose(many.derive("2 * offset").stderr, 2 * scales * curve.errors[2], rtol=1e-6)
    assert_allclose(many.confint()["offset"][1], scales * curve.confint()["offset"][1], rtol=1e-6)
    assert_allclose(many.to_frame()["offset"], offsets["offset"].ravel(), rtol=1e-6)
    assert_allclose(many[1, 2].predict(T), 6 * curve.predict(T), rtol=1e-6)
    assert many[1].shape == (3,)
    assert "6 converged" in many.summary()
    assert "Converged" in many[0, 0].summary()


def test_groups_name_the_rows_and_keep_their_own_basis():
    labels = np.repeat(["near", "far"], ROWS // 2)
    many = jaxlsq.fit_many(models.linear(), X, Y, by=labels)
    theirs = sm.OLS(Y[labels == "far"], DESIGN[labels == "far"]).fit()
    band = theirs.get_prediction(sm.add_constant(NEW)).conf_int().T
    same(many["far"].interval(NEW), band)
    same(np.array(many.interval(NEW))[:, many.groups.index("far")], band)
    same(many.to_frame().loc["far", "coef[1]_stderr"], theirs.bse[2])
    assert "near" in many.summary()


def test_a_line_from_statistics_is_the_line_of_the_data():
    x, y = X[:, 1], Y
    r = np.corrcoef(x, y)[0, 1]
    given = {"mean_x": x.mean(), "mean_y": y.mean(), "std_x": x.std(ddof=1), "std_y": y.std(ddof=1)}
    ours, theirs = (
        jaxlsq.line_from_statistics(**given, r=r, n=ROWS),
        sm.OLS(y, DESIGN[:, ::2]).fit(),
    )
    same(ours.to_frame()[["low", "high"]], theirs.conf_int())
    same(np.transpose(ours.interval(x, "prediction")), theirs.get_prediction().conf_int(obs=True))
    same([ours.pearson_r, ours.aic, ours.rmse], [r, theirs.aic, (theirs.ssr / ROWS) ** 0.5])
    unknown = jaxlsq.line_from_statistics(**given, r=r)
    same(unknown.values, theirs.params)
    assert np.isnan(unknown.errors).all()
    with pytest.raises(InputError, match="r must be between"):
        jaxlsq.line_from_statistics(**given, r=1.2)


def test_pearson_r_belongs_to_the_data(curve, line):
    same(curve.pearson_r, np.corrcoef(T, DECAY)[0, 1])
    with pytest.raises(InputError, match="one predictor"):
        _ = line.pearson_r


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, np.nan, "0.95", None])
def test_a_level_outside_the_unit_interval_is_refused(curve, level):
    for method in ("wald", "profile", "bootstrap"):
        with pytest.raises(InputError, match="level must be a probability"):
            curve.confint(level, method)
    with pytest.raises(InputError, match="level must be a probability"):
        curve.interval(T, level=level)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.interval(T, "predicton"), "Unknown kind"),
        (lambda fit: fit.interval(T, sigma=1), 'kind="prediction"'),
        (lambda fit: fit.interval(T, "prediction", sigma=[1, 2]), "sigma has shape"),
        (lambda fit: fit.interval(T, "prediction", weights=-1), "not negative"),
        (lambda fit: fit.confint(method="jackknife"), "Unknown method"),
        (lambda fit: fit.sandwich("HC4"), "Unknown kind"),
        (lambda fit: fit.derive("1 / rat"), "no parameter 'rat'"),
        (lambda fit: fit.derive(lambda p: p["rat"]), "no parameter 'rat'"),
        (lambda fit: fit.derive(lambda rate: np.log(rate)), "jax.numpy"),
        (lambda fit: fit[0], "one fit"),
    ],
)
def test_bad_requests_name_their_cause(curve, ask, message):
    with pytest.raises(InputError, match=message):
        ask(curve)


def test_importing_loads_no_plotting_or_statistics_library():
    code = "import sys, jaxlsq; jaxlsq.fit; print({'matplotlib', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

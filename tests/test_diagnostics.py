"""Leverage, influence and the summary that reports them."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlsq
from jaxlsq import InputError, models
from tests import reference

sm = pytest.importorskip("statsmodels.api")
outliers_influence = pytest.importorskip("statsmodels.stats.outliers_influence")


def problem(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 3)) @ [[1, 0.9, 0], [0, 0.4, 0.3], [0, 0, 2]] + [5, 0, -2]
    return x, 1 + x @ [0.5, -1, 0.1] + rng.normal(size=rows), rng.uniform(0.3, 3, rows)


def anscombe(number, **options):
    data = reference.load_csv("classic/anscombe.csv")
    return jaxlsq.fit(models.polynomial(1), data[f"x{number}"], data[f"y{number}"], **options)


def same(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
def test_diagnostics_match_statsmodels(weighted):
    x, y, weights = problem(60)
    ours = jaxlsq.fit(models.linear(), x, y, weights=weights if weighted else None)
    root = np.sqrt(weights) if weighted else np.ones(len(y))
    peer = sm.OLS(y * root, sm.add_constant(x) * root[:, None]).fit()
    theirs = peer.get_influence()
    same(ours.leverage, theirs.hat_matrix_diag)
    same(ours.standardized_residuals, theirs.resid_studentized_internal)
    same(ours.studentized_residuals, theirs.resid_studentized_external)
    same(ours.cooks_distance, theirs.cooks_distance[0])
    same(ours.durbin_watson, sm.stats.durbin_watson(peer.resid))


def test_variance_inflation_matches_statsmodels():
    x, y, _ = problem(60)
    variance_inflation_factor = outliers_influence.variance_inflation_factor
    factors = jaxlsq.fit(models.linear(), x, y).variance_inflation
    same(factors["coef"], [variance_inflation_factor(sm.add_constant(x), at) for at in (1, 2, 3)])
    assert factors["intercept"] == 1
    powers = np.vander(x[:, 0], 4, increasing=True)
    factors = jaxlsq.fit(models.polynomial(3), x[:, 0], y).variance_inflation
    same(list(factors.values())[1:], [variance_inflation_factor(powers, at) for at in (1, 2, 3)])


@pytest.mark.parametrize("rows", [60, 3000, 70_001])
def test_rows_keep_their_numbers_around_gaps_and_across_blocks(rows):
    x, y, _ = problem(rows)
    y[3], x[rows // 2, 1], y[-2] = np.nan, np.nan, 60
    used = np.isfinite(y + x[:, 1])
    ours, peer = jaxlsq.fit(models.linear(), x, y), sm.OLS(y[used], sm.add_constant(x[used])).fit()
    same(ours.cooks_distance[used], peer.get_influence().cooks_distance[0])
    same(ours.durbin_watson, sm.stats.durbin_watson(peer.resid))
    same(ours.sandwich().errors, peer.HC3_se)
    assert np.isnan(ours.leverage[~used]).all()
    assert list(ours.outliers) == [rows - 2]


def test_the_outlier_test_is_bonferronis():
    x, y, _ = problem(60)
    verdicts = set()
    for shift in np.linspace(2, 6, 17):
        moved = y + shift * (np.arange(60) == 7)
        chances = sm.OLS(moved, sm.add_constant(x)).fit().outlier_test()[:, 2]
        found = list(jaxlsq.fit(models.linear(), x, moved).outliers)
        assert found == list(np.flatnonzero(chances < 0.05))
        verdicts.add(7 in found)
    assert verdicts == {False, True}


def test_anscombes_outlier_and_leverage_point_are_flagged():
    for sound in map(anscombe, (1, 2)):
        assert "row " not in sound.summary()
    third, fourth = anscombe(3), anscombe(4)
    assert (list(third.outliers), list(third.influential)) == ([2], [2])
    assert "Outlier: row 2" in third.summary()
    assert (list(fourth.outliers), list(fourth.influential)) == ([], [7])
    assert "Influential: row 7 (leverage 1)" in fourth.summary()
    assert fourth.leverage[7] == pytest.approx(1, abs=1e-14)
    assert list(np.flatnonzero(np.isnan(fourth.cooks_distance))) == [7]
    with pytest.raises(InputError, match="row 7 has leverage 1"):
        fourth.sandwich("HC3")


def test_a_robust_fit_reports_the_outlier_that_it_ignores():
    fit = anscombe(3, loss="huber", loss_scale=0.2)
    same(fit.leverage, anscombe(3).leverage)
    assert (list(fit.outliers), list(fit.influential)) == ([2], [])


def test_rounding_error_is_never_an_outlier():
    x = np.geomspace(1e-3, 1e3, 25)
    assert "row " not in jaxlsq.fit(models.polynomial(1), x, 0.1 + 0.7 * x).summary()


def test_each_value_of_a_complex_y_has_its_own_diagnostics():
    x, y, _ = problem(60)
    y = y + 1j * y[::-1] + 30j * (np.arange(60) == 9)
    fit = jaxlsq.fit(lambda x, a, b: jnp.exp(a) * x + 1j * b, x[:, 0], y, [0, 0])
    same(fit.leverage[:, 0], x[:, 0] ** 2 / np.sum(x[:, 0] ** 2))
    same(fit.leverage[:, 1], 1 / 60)
    assert "Outlier: row 9" in fit.summary()
    assert fit.interval(x[:4, 0], "prediction")[0].dtype.kind == "c"


def test_changed_data_is_not_diagnosed():
    x, y, _ = problem(140_000)
    fit = jaxlsq.fit(models.linear(), x, y)
    y += 1
    assert "not checked for outliers" in fit.summary()
    with pytest.raises(InputError, match="changed since the fit"):
        _ = fit.leverage


def test_rows_split_over_devices_are_diagnosed():
    code = """
import jax, numpy as np, jaxlsq
x = np.arange(40, dtype="float32")
y = x + np.sin(x) + 30 * (x == 33)
split = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
print(jaxlsq.fit("a + b*x", *jax.device_put((x, y), split)))
"""
    two = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    summary = subprocess.check_output([sys.executable, "-c", code], text=True, env=two)
    assert "Outlier: row 33 " in summary


def test_the_notebook_shows_the_summary_and_escapes_it():
    x, y, _ = problem(60)
    fit = jaxlsq.fit("`<b>` + k * x", x[:, 0], y + 30 * (np.arange(60) == 5))
    html = fit._repr_html_()
    assert "&lt;b&gt;</td>" in html
    assert "Outlier: row 5" in html
    assert max(map(len, fit.summary().splitlines())) <= 100

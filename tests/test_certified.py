"""Problems with certified or published answers, at default settings."""

import functools

import numpy as np
import pytest

import jaxlsq
from jaxlsq import models
from tests.reference import LINEAR, NONLINEAR, digits, linear_problem, load_csv, load_json, problem


def values(named, names):
    return [named[name] for name in names]


@functools.cache
def from_start(collection, name, start):
    case = problem(collection, name)
    given = dict(zip(case["parameters"], case[start], strict=True))
    fit = jaxlsq.fit(case["model"], case["x"], case["y"], given)
    found, errors = (values(part, case["parameters"]) for part in (fit.params, fit.stderr))
    return digits(found, case["params"]), digits(errors, case["stderr"])


@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear(name):
    model, x, case = linear_problem(name)
    fit = jaxlsq.fit(model, x, case["y"])
    assert digits(fit.values, case["params"]) >= 13
    if case["stderr"].all():
        assert digits(fit.errors, case["stderr"]) >= 12
    assert digits(fit.r_squared, float(case["r_squared"])) >= 12
    assert fit.dof == case["degrees_of_freedom"]


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("name", NONLINEAR)
def test_nist_nonlinear(name, start):
    in_values, in_errors = from_start("nist", name, start)
    assert in_values >= 10
    # Lanczos1's residuals are smaller than the rounding of its data.
    assert in_errors >= 6 or name == "Lanczos1"


@pytest.mark.parametrize("name", ["USPop", "Ryegrass", "Isomerization", "Lubricant", "Osborne2"])
def test_further_nonlinear_problems(name):
    assert min(from_start("more", name, "start1")) >= 8


def classic(name):
    return load_csv(f"classic/{name}.csv"), load_json("classic/expected.json")[name]["results"]


def assert_matches(fit, expected, least):
    assert digits(fit.values, list(expected["params"].values())) >= least
    assert digits(fit.errors, list(expected["std_errors"].values())) >= least


@pytest.mark.parametrize("state", ["treated", "untreated"])
def test_puromycin(state):
    table, results = classic("puromycin")
    rows = table["state"] == state
    fit = jaxlsq.fit(models.michaelis_menten(), table["conc"][rows], table["rate"][rows])
    assert_matches(fit, results[state], 9)


def test_dnase():
    table, results = classic("dnase")
    first = np.where(table["run"] == 1, table["density"], np.nan)
    model = "A + (B - A)/(1 + exp((xmid - log(conc))/scal))"
    for y, name in ((first, "run1"), (table["density"], "all_runs")):
        assert_matches(jaxlsq.fit(model, table, y, results[name]["start"]), results[name], 9)
    stock = jaxlsq.fit(models.logistic4(), table["conc"], first)
    assert digits(stock.params["ec50"], results["run1"]["ec50"]) >= 9
    assert digits(stock.params["hill"], results["run1"]["hill_slope"]) >= 9


@pytest.mark.parametrize(("loss", "name"), [("huber", "huber"), ("tukey", "bisquare")])
def test_stackloss(loss, name):
    table, results = classic("stackloss")
    y = table.pop("stack_loss")
    fit = jaxlsq.fit(models.linear(), table, y, loss=loss)
    assert_matches(fit, results[name], 7)
    assert digits(fit.loss_scale, results[name]["scale"]) >= 7


def test_mm_resists_the_giant_stars():
    table, results = classic("stars_cyg")
    fit = jaxlsq.fit(models.polynomial(1), table["log_te"], table["log_light"], loss="mm")
    assert digits(fit.values, list(results["mm"]["params"].values())) >= 4


@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_spector(method):
    table, results = classic("spector")
    y = table.pop("grade")
    fit = jaxlsq.fit(models.linear(), table, y, loss="logistic", method=method)
    assert_matches(fit, results["logit"], 8)
    assert np.mean(fit.predict(table)) == pytest.approx(y.mean())

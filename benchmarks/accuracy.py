"""Correct digits on NIST's certified problems and published noise models, at default settings."""

import warnings

import numpy as np
import scipy.optimize
import statsmodels.api as sm

import jaxlsq
from benchmarks.harness import row
from tests import reference

_CERTIFIED_DIGITS = {"linear": 15, "nonlinear": 11}


def table():
    warnings.simplefilter("ignore")  # the peers overflow along the way
    yield row("Linear problem", "jaxlsq", "Its errors", "numpy lstsq", "statsmodels QR")
    yield row("---", *["--:"] * 4)
    yield from map(_linear, reference.LINEAR)

    cases = [reference.problem("nist", name) for name in reference.NONLINEAR]
    yield ""
    yield row(
        "Nonlinear", "Solved, of 54", "Fewest digits", "Mean digits", "Solved with no start, of 27"
    )
    yield row("---", *["--:"] * 4)
    for name, solve in (("jaxlsq", _ours), ("scipy curve_fit", _scipy)):
        runs = [
            (case, solve(case, case[start])[0]) for case in cases for start in ("start1", "start2")
        ]
        digits = np.array([_digits(found, case["params"], "nonlinear") for case, found in runs])
        unaided = sum(solve(case, None)[1] <= case["rss"] * (1 + 1e-6) + 1e-24 for case in cases)
        yield row(name, sum(digits >= 4), f"{digits.min():.1f}", f"{digits.mean():.1f}", unaided)

    yield ""
    yield row("Noise model", "Reference", "Parameters", "Their errors")
    yield row("---", "---", "--:", "--:")
    yield from _noise_models()


def _noise_models():
    line, expected = jaxlsq.models.polynomial(1), reference.load_json("classic/expected.json")

    def compared(name, source, fit, values, errors):
        pairs = ((fit.values, values), (fit.errors, list(errors.values())))
        return row(name, source, *(f"{_digits(*pair, 'linear'):.1f}" for pair in pairs))

    data = reference.load_csv("classic/pearson_york.csv")
    fit = jaxlsq.fit(line, data["x"], data["y"], sigma=data["sy"], x_sigma=data["sx"])
    right = expected["pearson_york"]["results"]["york"]
    values, errors = [right["intercept"], right["slope"]], right["std_errors_absolute"]
    yield compared("York's line", "York's equations in 60 digits", fit, values, errors)
    data = reference.load_csv("classic/lake_huron.csv")
    for name, source, ar1, case in (
        ("Lake Huron, rho given", "statsmodels' `GLS`", 0.8, "gls_fixed_rho"),
        ("Lake Huron, rho by REML", "R's `nlme::gls`", True, "ar1_reml"),
    ):
        fit = jaxlsq.fit(line, data["year"] - 1920, data["level"], ar1=ar1)
        right = expected["lake_huron"]["results"][case]
        yield compared(name, source, fit, list(right["params"].values()), right["std_errors"])


def _digits(found, right, kind):
    return np.clip(reference.digits(found, right), 0, _CERTIFIED_DIGITS[kind]) + 0.0


def _linear(name):
    model, x, case = reference.linear_problem(name)
    y = case["y"]
    if name in reference.DEGREES:
        design = np.vander(x, reference.DEGREES[name] + 1, increasing=True)
    else:
        design = np.column_stack([np.ones(len(y))] * (name == "Longley") + list(x.values()))
    fit = jaxlsq.fit(model, x, y)
    answers = (fit.values, np.linalg.lstsq(design, y)[0], sm.OLS(y, design).fit("qr").params)
    ours, *peers = (f"{_digits(found, case['params'], 'linear'):.1f}" for found in answers)
    errors = (
        f"{_digits(fit.errors, case['stderr'], 'linear'):.1f}"
        if case["stderr"].all()
        else "exact fit"
    )
    return row(name, ours, errors, *peers)


def _ours(case, start):
    names = case["parameters"]
    given = start and dict(zip(names, start, strict=True))
    fit = jaxlsq.fit(case["model"], case["x"], case["y"], given, check=False)
    return [fit.params[name] for name in names], fit.rss


def _scipy(case, start):
    names, code = case["parameters"], compile(case["model"], case["name"], "eval")

    def model(_, *values):
        return eval(code, vars(np) | case["x"] | dict(zip(names, values, strict=True)))

    try:
        found, _ = scipy.optimize.curve_fit(
            model, case["y"], case["y"], start or np.ones(len(names))
        )
    except RuntimeError:
        found = np.full(len(names), np.nan)
    return found, np.sum((model(None, *found) - case["y"]) ** 2)

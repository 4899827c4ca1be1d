"""Correct digits on NIST's certified problems, beside the peers, all at default settings."""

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

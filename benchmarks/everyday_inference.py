"""What is asked of a fit once it is made, and the rest of the family, at three sizes."""

import tempfile
from pathlib import Path

import lmfit
import numpy as np
import odrpack
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from statsmodels.regression.recursive_ls import RecursiveLS

import jaxlsq
from benchmarks.harness import Job
from jaxlsq import models

SIZES = ((59, None), (10_007, 2), (300_007, 2))


def jobs():
    with tempfile.TemporaryDirectory() as folder:
        for rows, target in SIZES:
            table = _table(rows)
            cases = (_after_a_fit(table), _family(table), _reading(table, Path(folder, "t.csv")))
            for name, ours, peers in (case for made in cases for case in made):
                yield Job(f"{name}, {rows:,} rows", ours, peers, target, 4)
    yield from (_dense_covariance(rows, target) for rows, target in ((59, None), (1501, 2)))


def _table(rows):
    random = np.random.default_rng(3)
    table = pd.DataFrame({"a": random.uniform(1, 3, rows), "b": random.normal(size=rows)})
    table["site"] = random.choice(["north", "south", "west"], rows)
    return table.assign(y=2 * table.a**1.5 + 0.2 * random.normal(size=rows))


def _after_a_fit(table):
    x, y = table[["a", "b"]].to_numpy(), table.y.to_numpy()
    design = sm.add_constant(x)

    def ours():
        return jaxlsq.fit(models.linear(), x, y)

    def theirs():
        return sm.OLS(y, design).fit()

    fit, peer = ours(), theirs()
    yield "predict", lambda: fit.predict(x), {"statsmodels": lambda: peer.predict(design)}
    peers = {"statsmodels": lambda: peer.get_prediction(design).conf_int(obs=True).T}
    yield "Prediction band", lambda: fit.interval(x, "prediction"), peers
    yield "Fit and HC3", lambda: ours().sandwich().errors, {"statsmodels": lambda: theirs().HC3_se}
    peers = {"statsmodels": lambda: theirs().get_influence().cooks_distance[0]}
    yield "Fit and Cook's distance", lambda: ours().cooks_distance, peers

    a, parameters = table.a.to_numpy(), lmfit.create_params(c=2, p=1.4)
    curve = jaxlsq.fit("c * x**p", a, y, [2, 1.4])
    minimizer = lmfit.Minimizer(lambda v: v["c"].value * a ** v["p"].value - y, parameters)
    found = minimizer.leastsq()

    def profile():
        ends = lmfit.conf_interval(minimizer, found, sigmas=[0.95])
        return [(low[1], high[1]) for low, _, high in ends.values()]

    peers = {"lmfit": profile}
    yield "Profile intervals", lambda: list(curve.confint(method="profile").values()), peers


def _family(table):
    a, y, formula = table.a.to_numpy(), table.y.to_numpy(), "y ~ site + a * b"
    peers = {"statsmodels": lambda: smf.ols(formula, table).fit().params}
    yield "A formula", lambda: jaxlsq.fit(formula, table).values, peers

    def orthogonal():
        weights = {"weight_x": 0.02**-2, "weight_y": 0.2**-2}
        return odrpack.odr_fit(
            lambda x, p: p[0] * x ** p[1], a, y, np.array([2, 1.4]), **weights
        ).beta

    noise = {"sigma": 0.2, "x_sigma": 0.02}
    yield (
        "x_sigma",
        lambda: jaxlsq.fit("c * x**p", a, y, [2, 1.4], **noise).values,
        {"odrpack": orthogonal},
    )

    folds, degrees = np.arange(len(y)) % 5, {d: models.polynomial(d) for d in (1, 2, 3)}

    def held_out(degree):
        split, scoring = PredefinedSplit(folds), "neg_mean_squared_error"
        scores = cross_val_score(
            LinearRegression(), np.vander(a, degree + 1), y, cv=split, scoring=scoring
        )
        return np.sqrt(np.average(-scores, weights=np.bincount(folds)))

    peers = {"scikit-learn": lambda: [held_out(degree) for degree in degrees]}
    yield "select", lambda: list(jaxlsq.select(degrees, a, y, folds=folds).scores.values()), peers
    peers = {"statsmodels": lambda: RecursiveLS(y, sm.add_constant(a)).fit().params}
    yield "Recursive", lambda: jaxlsq.Recursive(degrees[1]).update(a, y).fit.values, peers


def _reading(table, file):
    table.to_csv(file, index=False)
    peers = {engine: lambda e=engine: pd.read_csv(file, engine=e).y for engine in ("c", "pyarrow")}
    peers = {f"pandas, {engine}": read for engine, read in peers.items()}
    yield "read_table", lambda: jaxlsq.read_table(file)["y"], peers


def _dense_covariance(rows, target):
    table, lags = _table(rows), np.arange(rows)
    a, y = table.a.to_numpy(), table.y.to_numpy()
    covariance, line = 1 / (1 + np.abs(lags - lags[:, None])), models.polynomial(1)
    peers = {"statsmodels": lambda: sm.GLS(y, sm.add_constant(a), covariance).fit().params}
    name = f"y_covariance, {rows:,} rows"
    return Job(name, lambda: jaxlsq.fit(line, a, y, y_covariance=covariance).values, peers, target)

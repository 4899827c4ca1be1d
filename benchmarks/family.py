"""Formulas, errors in x, the bootstrap, selection and recursive fits, beside the usual tools."""

import jax.numpy as jnp
import numpy as np
import odrpack
import pandas as pd
import scipy.optimize
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from statsmodels.regression.recursive_ls import RecursiveLS

import jaxlsq
from benchmarks.harness import Job


def jobs():
    yield _formula_job()
    yield _orthogonal_job()
    yield _bootstrap_job()
    yield _selection_job()
    yield _recursive_job()


def _formula_job():
    random, rows = np.random.default_rng(0), 1_000_000
    table = pd.DataFrame({name: random.normal(size=rows) for name in "abc"})
    table["city"] = random.choice(["Bern", "Lima", "Oslo", "Riga", "Suva"], rows)
    table["y"] = table.a - 2 * table.b + (table.city == "Oslo") + random.normal(size=rows)
    formula = "y ~ a + b + c + city"

    def ours():
        fit = jaxlsq.fit(formula, table)
        fit.summary()
        return fit.values

    def peer():
        fit = smf.ols(formula, table).fit()
        str(fit.summary())
        return fit.params

    name = "Formula with its summary, 3 numeric columns and a category, 1,000,000 rows"
    return Job(name, ours, {"statsmodels": peer}, 10, 10)


def _orthogonal_job():
    random, rows, start = np.random.default_rng(0), 100_000, np.array([2.5, 1.0, 0.8])
    exact = np.linspace(0, 4, rows)
    x = exact + 0.02 * random.normal(size=rows)
    y = 3 * np.exp(-0.8 * exact) + 1 + 0.05 * random.normal(size=rows)

    def decay(x, amplitude, rate, offset):
        return amplitude * jnp.exp(-rate * x) + offset

    def ours():
        return jaxlsq.fit(decay, x, y, start, sigma=0.05, x_sigma=0.02).values

    def on_numpy(x, values):
        return values[0] * np.exp(-values[1] * x) + values[2]

    def peer():
        return odrpack.odr_fit(on_numpy, x, y, start, weight_x=0.02**-2, weight_y=0.05**-2).beta

    return Job("Orthogonal regression, 3 parameters, 100,000 points", ours, {"odrpack": peer}, 3, 5)


def _bootstrap_job():
    def peak_with(exp):
        def peak(x, height, center, width, offset):
            return height * exp(-0.5 * ((x - center) / width) ** 2) + offset

        return peak

    on_numpy, x, resamples = peak_with(np.exp), np.linspace(-5, 5, 64), 2000
    y = on_numpy(x, 3, 0.3, 1, 0.5) + 0.1 * np.random.default_rng(0).normal(size=len(x))
    fit = jaxlsq.fit(peak_with(jnp.exp), x, y, [2.5, 0, 1.2, 0.4])

    def ours():
        return list(fit.confint(method="bootstrap", resamples=resamples, seed=0).values())

    # The same resamples as ours, so that the intervals can be compared digit by digit.
    def peer():
        fitted = on_numpy(x, *fit.values)
        pool = (y - fitted - np.mean(y - fitted)) * np.sqrt(len(x) / fit.dof)
        draws = np.random.default_rng(0).integers(len(x), size=(resamples, len(x)))
        refits = [
            scipy.optimize.curve_fit(on_numpy, x, fitted + errors, fit.values)[0]
            for errors in pool[draws]
        ]
        return np.quantile(refits, [0.025, 0.975], axis=0).T

    return Job("Bootstrap, 2,000 refits of a 64-point peak", ours, {"curve_fit": peer}, 20, 5)


def _selection_job():
    random, rows = np.random.default_rng(0), 200_000
    x = random.uniform(-1, 1, rows)
    y = np.sin(4 * x) + 0.1 * random.normal(size=rows)
    labels = random.permutation(rows) % 10
    models = {degree: jaxlsq.models.polynomial(degree) for degree in range(1, 13)}

    def ours():
        return list(jaxlsq.select(models, x, y, folds=labels).scores.values())

    def held_out(degree):
        pipeline = make_pipeline(PolynomialFeatures(degree, include_bias=False), LinearRegression())
        split, scoring = PredefinedSplit(labels), "neg_mean_squared_error"
        return np.sqrt(-cross_val_score(pipeline, x[:, None], y, cv=split, scoring=scoring).mean())

    peers = {"scikit-learn": lambda: [held_out(degree) for degree in models]}
    return Job("select, 10 folds, degrees 1 to 12, 200,000 points", ours, peers, 100, 8)


def _recursive_job():
    random, rows = np.random.default_rng(0), 100_000
    x = random.normal(size=(rows, 3))
    design = np.column_stack([np.ones(rows), x])
    y = design @ [1.0, 2.0, -1.0, 0.5] + random.normal(size=rows)

    # The first rows determine nothing, and each library fills them in its own way.
    def ours():
        _, path = jaxlsq.Recursive(jaxlsq.models.linear()).track(x, y)
        return np.column_stack([path["intercept"], path["coef"]])[10:]

    def peer():
        return RecursiveLS(y, design).fit().recursive_coefficients.filtered.T[10:]

    name = "Recursive, estimates after each of 100,000 rows, 4 parameters"
    return Job(name, ours, {"statsmodels": peer}, 10, 8)

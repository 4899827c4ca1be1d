"""Linear fits on the shapes, containers and options that users bring, at three sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import jaxlsq
from benchmarks.harness import Job
from jaxlsq import models
from jaxlsq.sklearn import Regressor

SIZES = ((83, None), (20_011, 2), (700_001, 2))
THROUGH_ZERO = models.linear(intercept=False)


def jobs():
    for rows, target in SIZES:
        for make in (_curves, _containers, _options, _losses, _other_interfaces):
            for name, ours, peers, *digits in make(rows):
                yield Job(f"{name}, {rows:,} rows", ours, peers, target, *digits)
    for rows, columns in ((3001, 60), (3001, 200), (60_013, 200)):
        x, y = _data(rows, columns)
        name = f"linear(), {columns} columns, {rows:,} rows"
        yield Job(name, _ours(x, y), _solvers(lambda x=x, y=y: (x, y)))


def _data(rows, columns=5):
    random = np.random.default_rng(1)
    x = random.normal(size=(rows, columns))
    return x, x @ np.linspace(-1, 2, columns) + random.normal(size=rows)


def _ours(x, y, **options):
    return lambda: jaxlsq.fit(THROUGH_ZERO, x, y, **options).values


def _solvers(system):
    """`system()` gives the matrix and y. None of these peers computes standard errors."""
    return {
        "numpy": lambda: np.linalg.lstsq(*system())[0],
        "scipy gelsy": lambda: scipy.linalg.lstsq(*system(), lapack_driver="gelsy")[0],
    }


def _curves(rows):
    t = np.linspace(1990, 2020, rows)
    y = np.sin(t / 5) + np.random.default_rng(1).normal(size=rows)
    line, quintic = models.polynomial(1), models.polynomial(5)
    peers = {
        "linregress": lambda: scipy.stats.linregress(t, y)[1::-1],
        "polyfit": lambda: np.polyfit(t, y, 1, cov=True)[0][::-1],
    }
    yield "A line", lambda: jaxlsq.fit(line, t, y).values, peers
    peers = {"Polynomial.fit": lambda: np.polynomial.Polynomial.fit(t, y, 5).convert().coef}
    yield "Degree 5 on calendar years", lambda: jaxlsq.fit(quintic, t, y).values, peers

    def harmonics(x, a, b, c, d):
        return a + b * jnp.sin(x) + c * jnp.cos(x) + d * jnp.log(x)

    peers = _solvers(lambda: (np.column_stack([t * 0 + 1, np.sin(t), np.cos(t), np.log(t)]), y))
    yield "A linear function", lambda: jaxlsq.fit(harmonics, t, y).values, peers


def _containers(rows):
    x, y = _data(rows)
    with jax.enable_x64(True):
        containers = {
            "Fortran order": np.asfortranarray(x),
            "A strided view": np.repeat(x, 2, axis=1)[:, ::2],
            "A data frame": pd.DataFrame(x, columns=list("abcde")),
            "A JAX array": jnp.asarray(x),
        }
    for name, held in containers.items():
        yield f"{name}, 5 columns", _ours(held, y), _solvers(lambda h=held: (np.asarray(h), y))


def _options(rows):
    x, y = _data(rows)
    sigma, gaps = np.linspace(1, 3, rows), np.where(np.arange(rows) % 17, y, np.nan)
    yield "sigma", _ours(x, y, sigma=sigma), _solvers(lambda: (x / sigma[:, None], y / sigma))

    def complete():
        kept = ~np.isnan(gaps)
        return x[kept], gaps[kept]

    yield "Missing rows", _ours(x, gaps), _solvers(complete)
    close = x[:, :1] + 1e-6 * x
    yield "Condition 1e6", _ours(close, y), _solvers(lambda: (close, y))
    peers = {"Ridge": lambda: Ridge(3.0, fit_intercept=False).fit(x, y).coef_}
    yield "ridge", _ours(x, y, ridge=3.0), peers
    peers = {"nnls": lambda: scipy.optimize.nnls(x, y)[0]}
    yield "Non-negative", _ours(x, y, bounds={"coef": (0, None)}), peers

    def whitened():
        both = np.column_stack([x, y])
        both = np.concatenate([0.8 * both[:1], both[1:] - 0.6 * both[:-1]])
        return both[:, :-1], both[:, -1]

    yield "ar1", _ours(x, y, ar1=0.6), _solvers(whitened)


def _losses(rows):
    x, y = _data(rows)
    peers = {"statsmodels": lambda: sm.RLM(y, x).fit().params}
    yield "Huber", _ours(x, y, loss="huber"), peers, 4
    won = (y > 0).astype(float)
    classifier = LogisticRegression(
        C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-8
    )
    peers = {
        "statsmodels": lambda: sm.Logit(won, x).fit(disp=0).params,
        "scikit-learn": lambda: classifier.fit(x, won).coef_,
    }
    yield "Logistic", _ours(x, won, loss="logistic"), peers, 5


def _other_interfaces(rows):
    x, y = _data(rows)
    yield "lstsq", lambda: jaxlsq.lstsq(x, y)[0], _solvers(lambda: (x, y))
    sides = np.column_stack([y, y**2, np.sin(y)])
    yield (
        "lstsq, 3 right-hand sides",
        lambda: jaxlsq.lstsq(x, sides)[0],
        _solvers(lambda: (x, sides)),
    )
    a, b = x + 1j * x[::-1], y * (1 + 2j)
    yield "lstsq, complex", lambda: jaxlsq.lstsq(a, b)[0], _solvers(lambda: (a, b))

    def in_jit(solve):
        compiled = jax.jit(lambda x, y: solve(x, y)[0])
        with jax.enable_x64(True):
            held = jnp.asarray(x), jnp.asarray(y)

        def call():
            with jax.enable_x64(True):
                return compiled(*held)

        return call

    yield "lstsq inside jit", in_jit(jaxlsq.lstsq), {"jax": in_jit(jnp.linalg.lstsq)}
    peers = {"LinearRegression": lambda: LinearRegression().fit(x, y).predict(x)}
    yield (
        "Regressor, fit and predict",
        lambda: Regressor(models.linear()).fit(x, y).predict(x),
        peers,
    )

    def chunks():
        return zip(np.array_split(x, 4), np.array_split(y, 4), strict=True)

    peers = _solvers(lambda: map(np.concatenate, zip(*chunks(), strict=True)))
    yield "fit_stream", lambda: jaxlsq.fit_stream(THROUGH_ZERO, chunks).values, peers

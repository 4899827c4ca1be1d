"""Closed forms and descent on linear models. NumPy arrays go in and come out."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import jaxlsq
from benchmarks.harness import Job


def jobs():
    for rows, columns, target in ((2_000_000, 8, 6), (1_000_000, 32, 6), (100_000, 256, 4)):
        yield from _matrix_jobs(rows, columns, target)
    yield _polynomial_job()
    yield _descent_job(1_000_000, 100)
    yield _descent_job(3001, 20_000)


def _data(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    return x, x @ random.normal(size=columns) + random.normal(size=rows)


def _matrix_jobs(rows, columns, target):
    x, y = _data(rows, columns)

    def with_jax():
        with jax.enable_x64(True):
            return jnp.linalg.lstsq(x, y)[0]

    # The peers are spared the intercept's column, and all but statsmodels the standard errors.
    peers = {
        "numpy": lambda: np.linalg.lstsq(x, y)[0],
        "scipy gelsy": lambda: scipy.linalg.lstsq(x, y, lapack_driver="gelsy")[0],
        "scipy": lambda: scipy.linalg.lstsq(x, y)[0],
        "jax": with_jax,
        "scikit-learn": lambda: LinearRegression(fit_intercept=False).fit(x, y).coef_,
        "statsmodels": lambda: sm.OLS(y, x).fit().params,
    }
    # Centred data makes the intercept zero, so that the answers can be compared.
    x -= x.mean(axis=0)
    y -= y.mean()
    size = f"{rows:,} x {columns}"
    model = jaxlsq.models.linear()
    name, read_once = f"fit, linear(), {size}", lambda: x.ravel() @ x.ravel()
    yield Job(
        name, lambda: jaxlsq.fit(model, x, y).params["coef"], peers, target, 11, floor=read_once
    )
    yield Job(f"lstsq, {size}", lambda: jaxlsq.lstsq(x, y).solution, peers, target, 11)


def _polynomial_job():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 5_000_000)
    y = np.sin(x) + 0.1 * random.normal(size=len(x))

    def chebyshev():
        return np.polynomial.Chebyshev.fit(x, y, 10).convert(kind=np.polynomial.Polynomial).coef

    model = jaxlsq.models.polynomial(10)
    name = "fit, polynomial(10), 5,000,000 points"
    return Job(name, lambda: jaxlsq.fit(model, x, y).values, {"Chebyshev.fit": chebyshev}, 8, 9)


def _descent_job(rows, steps):
    """Time for each step, with the whole fit's fixed costs counted against jaxlsq alone."""
    x, y = _data(rows, 8)
    optimizer = optax.adam(1e-2 if steps <= 100 else 1e-5)  # slow enough to use every step

    def loss(params, x, y):
        return jnp.mean((params[0] + x @ params[1:] - y) ** 2)

    @jax.jit
    def loop(x, y):
        def step(_, carry):
            params, state = carry
            updates, state = optimizer.update(jax.grad(loss)(params, x, y), state)
            return optax.apply_updates(params, updates), state

        return jax.lax.fori_loop(0, steps, step, (jnp.zeros(9), optimizer.init(jnp.zeros(9))))[0]

    def by_hand():
        with jax.enable_x64(True):
            return np.asarray(loop(x, y))

    def ours():
        options = {"optimizer": optimizer, "max_steps": steps, "precondition": False}
        return jaxlsq.fit(jaxlsq.models.linear(), x, y, **options).values

    def per_step(run):
        began = time.perf_counter()
        return run(), (time.perf_counter() - began) / steps

    peers = {"jitted optax loop": lambda: per_step(by_hand)}
    name = f"one descent step of {steps:,}, {rows:,} x 8"
    return Job(name, lambda: per_step(ours), peers, 1, 9, timed_by_job=True)

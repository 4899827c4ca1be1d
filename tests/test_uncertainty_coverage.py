"""95% intervals and bands hold the truth about 95% of the time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import models

SETS, ROWS, RHO = 4000, 100, 0.6
X, NEW = np.linspace(0, 4, ROWS), np.array([0.0, 1.7, 4.5])
LINE, DECAY = (1.0, 0.5), (3.0, 0.8)


def decay(x, amplitude, rate):
    return amplitude * jnp.exp(-rate * x)


def simulated(case, rng):
    """The fits, the true parameters, new y at NEW for each fit, and the new rows' options."""
    noise, fresh = 0.2 * rng.normal(size=(SETS, ROWS)), 0.2 * rng.normal(size=(SETS, len(NEW)))
    line, y, new = models.polynomial(1), LINE[0] + LINE[1] * X, LINE[0] + LINE[1] * NEW
    if case == "nonlinear":
        y, new = (DECAY[0] * np.exp(-DECAY[1] * x) for x in (X, NEW))
        return jaxlsq.fit_many(decay, X, y + noise, [2, 1]), DECAY, new + fresh, {}
    if case == "weighted":
        fits = jaxlsq.fit_many(line, X, y + noise * (1 + X), weights=(1 + X) ** -2)
        return fits, LINE, new + fresh * (1 + NEW), {"weights": (1 + NEW) ** -2}
    if case == "correlated":
        matrix = RHO ** np.abs(np.subtract.outer(np.arange(ROWS), np.arange(ROWS)))
        y = y + noise @ np.linalg.cholesky(matrix).T
        with jax.enable_x64(True):
            return jax.vmap(lambda y: jaxlsq.fit(line, X, y, ar1=RHO))(y), LINE, new + fresh, {}
    if case == "orthogonal":
        x, errors = X + 0.05 * rng.normal(size=(SETS, ROWS)), {"sigma": 0.2, "x_sigma": 0.05}
        with jax.enable_x64(True):
            fits = jax.vmap(lambda x, y: jaxlsq.fit(line, x, y, [0, 1], **errors))(x, y + noise)
        return fits, LINE, new + fresh, {"sigma": 0.2}
    loss = "huber" if case == "robust" else "squared"
    return jaxlsq.fit_many(line, X, y + noise, loss=loss), LINE, new + fresh, {}


@pytest.mark.parametrize(
    "case", ["linear", "weighted", "correlated", "nonlinear", "robust", "orthogonal"]
)
def test_coverage(case):
    fits, truth, new, options = simulated(case, np.random.default_rng(0))
    low, high = np.transpose(list(fits.confint().values()), (1, 2, 0))
    below, above = fits.interval(NEW, "prediction", **options)
    inside = np.hstack([(low <= truth) & (truth <= high), (below <= new) & (new <= above)])
    assert np.all((inside.mean(axis=0) > 0.93) & (inside.mean(axis=0) < 0.97))

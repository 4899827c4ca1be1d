"""95% intervals and bands hold the truth about 95% of the time, except where the manual says."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import models

SETS, ROWS, RHO, SIGMA = 4000, 100, 0.6, 0.2
X, NEW = np.linspace(0, 4, ROWS), np.array([0.0, 1.7, 4.5])
RNG = np.random.default_rng(0)
NOISE, FRESH = SIGMA * RNG.normal(size=(SETS, ROWS)), SIGMA * RNG.normal(size=(SETS, len(NEW)))
BLUR = RNG.normal(size=(SETS, ROWS))
SERIES = NOISE @ np.linalg.cholesky(RHO ** np.abs(np.subtract.outer(*[np.arange(ROWS)] * 2))).T
LINE, LINE_TRUTH, DECAY_TRUTH = models.polynomial(1), (1.0, 0.5), (3.0, 0.8)


def line(x, intercept, slope):
    return intercept + slope * x


def decay(x, amplitude, rate):
    return amplitude * jnp.exp(-rate * x)


def exact(function, x, truth):
    with jax.enable_x64(True):
        return np.asarray(function(x, *truth))


def coverage(fits, function, truth, fresh=FRESH, **new_rows):
    """Of each parameter's interval, and then of the prediction band at each new x."""
    low, high = np.transpose(list(fits.confint().values()), (1, 2, 0))
    below, above = fits.interval(NEW, "prediction", **new_rows)
    new = exact(function, NEW, truth) + fresh
    inside = np.hstack([(low <= truth) & (truth <= high), (below <= new) & (new <= above)])
    return inside.mean(axis=0)


def of_lines(errors, fresh=FRESH, new_weights=None, **options):
    fits = jaxlsq.fit_many(LINE, X, line(X, *LINE_TRUTH) + errors, **options)
    return coverage(fits, line, LINE_TRUTH, fresh, weights=new_weights)


def of_correlated_lines():
    with jax.enable_x64(True):
        fits = jax.vmap(lambda y: jaxlsq.fit(LINE, X, y, ar1=RHO))(line(X, *LINE_TRUTH) + SERIES)
    return coverage(fits, line, LINE_TRUTH)


def of_decays(truth):
    fits = jaxlsq.fit_many(decay, X, exact(decay, X, truth) + NOISE, truth)
    return coverage(fits, decay, truth)


def of_orthogonal_decays(x_sigma=0.05):
    def one(x, y):
        return jaxlsq.fit(decay, x, y, DECAY_TRUTH, sigma=SIGMA, x_sigma=x_sigma)

    with jax.enable_x64(True):
        fits = jax.vmap(one)(X + x_sigma * BLUR, exact(decay, X, DECAY_TRUTH) + NOISE)
    return coverage(fits, decay, DECAY_TRUTH, sigma=SIGMA)


SOUND = {
    "linear": lambda: of_lines(NOISE),
    "weighted": lambda: of_lines(
        NOISE * (1 + X), FRESH * (1 + NEW), (1 + NEW) ** -2, weights=(1 + X) ** -2
    ),
    "correlated": of_correlated_lines,
    "nonlinear": lambda: of_decays(DECAY_TRUTH),
    "robust": lambda: of_lines(NOISE, loss="huber"),
    "orthogonal": of_orthogonal_decays,
}

# With the lowest coverage of a parameter and of a band, as docs/uncertainty.md gives them.
SHORT = {
    "correlation ignored": (lambda: of_lines(SERIES), (0.67, 0.92)),
    "uneven noise ignored": (
        lambda: of_lines(NOISE * (X / 4) ** 4, FRESH * (NEW / 4) ** 4),
        (0.83, 0.33),
    ),
    "weak signal": (lambda: of_decays((0.1, 0.8)), (0.91, 0.95)),
}


@pytest.mark.parametrize("case", SOUND)
def test_coverage(case):
    shares = SOUND[case]()
    print(f"{case}: {shares}")
    assert np.all((shares > 0.93) & (shares < 0.97))


@pytest.mark.parametrize("case", SHORT)
def test_where_intervals_fall_short(case):
    simulate, lowest = SHORT[case]
    shares = simulate()
    print(f"{case}: {shares}")
    assert (shares[:2].min(), shares[2:].min()) == pytest.approx(lowest, abs=0.01)

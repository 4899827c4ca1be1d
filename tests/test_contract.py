"""Method x way of running x option x transform: the right answer, or a refusal that says why.

The right answer comes from scipy's solver on each option's cost as the manual defines it, so an
option that was ignored would show.
"""

import functools
import itertools
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxlsq
from jaxlsq import InputError
from jaxlsq.api.inputs import stream_source
from tests.reference import digits

RANDOM = np.random.default_rng(0)
X = np.linspace(0.1, 3, 61)
SIGMA = RANDOM.uniform(0.03, 0.1, len(X))
Y = 3 * np.exp(-0.9 * X) + 1 + SIGMA * RANDOM.normal(size=len(X))
Y[7] += 0.6
START = {"a": 2.0, "k": 1.0, "c": 0.5}
CLOSED_FORMS = ("normal", "qr", "svd")


def linear(x, a, k, c):
    return a * jnp.exp(-x) + k * x + c


def nonlinear(x, a, k, c):
    return a * jnp.exp(-k * x) + c


METHODS = {
    **{method: (linear, method) for method in CLOSED_FORMS},
    "auto": (linear, "auto"),
    "trust_region": (nonlinear, "trust_region"),
    "gradient": (nonlinear, "gradient"),
}
OPTIONS = {
    "plain": {},
    "missing": {},
    "sigma": {"sigma": SIGMA},
    "weights": {"weights": SIGMA**-1},
    "ridge": {"ridge": 0.05},
    "fixed": {"fixed": {"c": 0.7}},
    "bounds": {"bounds": {"a": (0, 2.5)}},
    "huber": {"loss": "huber", "loss_scale": 0.05},
    "poisson": {"loss": "poisson"},
    "ar1": {"ar1": 0.5},
    "x_sigma": {"sigma": SIGMA, "x_sigma": 0.05},
    "float32": {"dtype": "float32"},
}


def data(option):
    return np.where((np.arange(len(X)) % 9 == 0) & (option == "missing"), np.nan, Y)


def in_memory(model, y, **options):
    return jaxlsq.fit(model, X, y, START, **options).values


def batched(model, y, **options):
    return jaxlsq.fit_many(model, X, jnp_or_np(y).stack([1.1 * y, y]), START, **options).values[1]


def short_stream(model, y, **options):
    noise = {name: options.pop(name) for name in ("sigma", "weights") if name in options}

    def chunks():
        for rows in (slice(0, 25), slice(25, None)):
            yield X[rows], y[rows], {name: values[rows] for name, values in noise.items()}

    return jaxlsq.fit_stream(model, chunks, START, **options).values


def streamed(model, y, **options):
    with mock.patch.object(stream_source, "_MANY_ROWS", 32):  # so that these rows make two pieces
        return short_stream(model, y, **options)


def sharded(model, y, **options):
    return in_memory(model, y, device=jax.devices("cpu")[:4], **options)


def jnp_or_np(y):
    return np if isinstance(y, np.ndarray) else jnp


WAYS = {way.__name__: way for way in (in_memory, batched, short_stream, streamed, sharded)}
TRANSFORMS = ("none", "jit", "vmap", "grad")


def refusal(method, way, option, transform):
    """The words of each message that may refuse this combination."""
    reasons = {
        "no closed form": method in CLOSED_FORMS
        and option in ("bounds", "huber", "poisson", "x_sigma"),
        "jit, vmap or grad": transform != "none" and way != "in_memory",
        "ar1 or x_sigma": option in ("ar1", "x_sigma") and way not in ("in_memory", "sharded"),
        "split over devices": option == "ar1" and way == "sharded",
    }
    return "|".join(words for words, applies in reasons.items() if applies)


@functools.cache
def expected(model, option, nudge=0.0):
    y = data(option) + nudge * (np.arange(len(X)) == 20)

    def curve(x, a, k, c):
        c = 0.7 if option == "fixed" else c
        return (a * np.exp(-x) + k * x if model is linear else a * np.exp(-k * x)) + c

    def residuals(p):
        mean = curve(X + p[3:] if option == "x_sigma" else X, *p[:3])
        r = np.nan_to_num(y - mean)
        return {
            "sigma": lambda: r / SIGMA,
            "weights": lambda: r / np.sqrt(SIGMA),
            "ridge": lambda: np.append(r, np.sqrt(0.05) * p),
            "fixed": lambda: np.append(r, p[2] - 0.7),
            "poisson": lambda: np.sign(r) * np.sqrt(np.abs(y * np.log(y / mean) - r)),
            "ar1": lambda: np.append(r[0] * np.sqrt(0.75), r[1:] - 0.5 * r[:-1]),
            "x_sigma": lambda: np.append(r / SIGMA, p[3:] / 0.05),
        }.get(option, lambda: r)()

    start = np.append(list(START.values()), np.zeros(len(X) * (option == "x_sigma")))
    settings = {
        "bounds": {"bounds": ([0, -np.inf, -np.inf], [2.5, np.inf, np.inf])},
        "huber": {"loss": "huber", "f_scale": 1.345 * 0.05},
    }.get(option, {})
    tight = {"xtol": 1e-15, "ftol": None, "gtol": 1e-15, "max_nfev": 300}
    return scipy.optimize.least_squares(residuals, start, "3-point", **tight, **settings).x[:3]


def combinations():
    """Every refusal, and enough of the rest to hold each pair of settings at least once.

    Each one that runs costs a compilation. JAXLSQ_WHOLE_CONTRACT=1 runs them all.
    """
    everything = list(itertools.product(METHODS, WAYS, OPTIONS, TRANSFORMS))
    if os.environ.get("JAXLSQ_WHOLE_CONTRACT"):
        return everything
    chosen = [case for case in everything if refusal(*case)]
    pairs = {
        case: set(itertools.combinations(case, 2)) for case in everything if not refusal(*case)
    }
    chosen.append(("gradient", "in_memory", "float32", "jit"))  # optax mixes precisions here
    seen = set(itertools.combinations(chosen[-1], 2))
    while new := pairs[(best := max(pairs, key=lambda case: len(pairs[case] - seen)))] - seen:
        chosen.append(best)
        seen |= new
    return chosen


def outcome(method, way, option, transform):
    model, name = METHODS[method]
    y = data(option)

    def fitted(y):
        return WAYS[way](model, y, method=name, **OPTIONS[option])

    if transform == "none":
        return fitted(y)
    with jax.enable_x64(True):
        if transform == "jit":
            return jax.jit(fitted)(y)
        if transform == "vmap":
            return jax.jit(jax.vmap(fitted))(np.stack([1.1 * y, y]))[1]
        return np.asarray(jax.jit(jax.jacrev(fitted))(y))[:, 20]


def test_refusals_name_the_cause():
    for case in combinations():
        if words := refusal(*case):
            with pytest.raises(InputError, match=words):
                outcome(*case)


@pytest.mark.parametrize(
    ("method", "way", "option", "transform"), [c for c in combinations() if not refusal(*c)]
)
def test_the_answer_is_right(method, way, option, transform):
    found, model = outcome(method, way, option, transform), METHODS[method][0]
    if transform == "grad":
        slope = (expected(model, option, 1e-3) - expected(model, option, -1e-3)) / 2e-3
        np.testing.assert_allclose(found, slope, atol=1e-3 * np.abs(slope).max())
    else:
        assert digits(found, expected(model, option)) >= (3 if option == "float32" else 6)

"""Nonlinear fits with the models and options that users bring, at three sizes."""

import jax
import jax.numpy as jnp
import lmfit.models
import numpy as np
import optimistix
import scipy.optimize

import jaxlsq
from benchmarks.harness import Job
from jaxlsq import models

SIZES = ((47, None), (7001, 2), (300_007, 2))
TRUTH, START = [2, 0.4, 3, 0.5], [1.7, 0.5, 2.9, 0.4]


def ringing_with(xp):
    return lambda x, a, k, w, c: a * xp.exp(-k * x) * xp.cos(w * x) + c


on_numpy, on_jax = ringing_with(np), ringing_with(jnp)


def jobs():
    for rows, target in SIZES:
        for make in (_options, _models, _other_interfaces):
            for name, ours, peers in make(rows):
                yield Job(f"{name}, {rows:,} rows", ours, peers, target, 4)
    yield from (_many_peaks(count) for count in (6, 30))
    for fits, target in ((7, None), (301, 2), (5003, 2)):
        yield from _batches(fits, target)


def _data(rows, *fits):
    x = np.linspace(0, 6, rows)
    return x, on_numpy(x, *TRUTH) + 0.05 * np.random.default_rng(2).normal(size=(*fits, rows))


def _scipy(model, x, y, start, **options):
    return {"curve_fit": lambda: scipy.optimize.curve_fit(model, x, y, start, **options)[0]}


def _options(rows):
    x, y = _data(rows)
    sigma, gaps = np.linspace(1, 3, rows), np.where(np.arange(rows) % 17, y, np.nan)

    def case(y, ours, theirs):
        return lambda: jaxlsq.fit(on_jax, x, y, START, **ours).values, _scipy(
            on_numpy, x, y, START, **theirs
        )

    yield "A damped wave", *case(y, {}, {})
    yield "sigma", *case(y, {"sigma": sigma}, {"sigma": sigma})
    yield "Missing rows", *case(gaps, {}, {"nan_policy": "omit"})
    yield "An active bound", *case(y, {"bounds": {"a": (0, 1.8)}}, {"bounds": (0, [1.8, 9, 9, 9])})
    cauchy = {"loss": "cauchy", "f_scale": 2.385 * 0.05, "method": "trf"}
    yield "Cauchy loss", *case(y, {"loss": "cauchy", "loss_scale": 0.05}, cauchy)


def _models(rows):
    x, y = _data(rows)
    text, noise = "a*exp(-k*x)*cos(w*x) + c", y - on_numpy(x, *TRUTH)
    yield (
        "An expression",
        lambda: jaxlsq.fit(text, x, y, START).values,
        _scipy(on_numpy, x, y, START),
    )

    def integral_with(xp):
        return lambda x, *p: xp.cumsum(ringing_with(xp)(x, *p)) * (x[1] - x[0])

    coupled, summed = integral_with(jnp), integral_with(np)(x, *TRUTH) + 0.1 * noise
    peers = _scipy(integral_with(np), x, summed, START)
    yield "Coupled rows", lambda: jaxlsq.fit(coupled, x, summed, START).values, peers

    peak, model = 2 / (1 + ((x - 4) / 0.3) ** 2) + noise, models.lorentzian()
    theirs = lmfit.models.LorentzianModel()
    peers = {"lmfit's guess": lambda: theirs.fit(peak, theirs.guess(peak, x), x=x).params["center"]}
    yield "A peak, no start", lambda: jaxlsq.fit(model, x, peak).params["center"], peers

    def arc(x, series, r, tau):
        return series + r / (1 + 1j * x * tau)

    def parts(x, *p):
        return arc(x, *p).view(float)

    z = arc(x, 1, 3, 0.7) + noise + 1j * noise[::-1]
    peers = _scipy(parts, x, z.view(float), [0.8, 2, 1])
    yield "Complex y", lambda: jaxlsq.fit(arc, x, z, [0.8, 2, 1]).values, peers


def _other_interfaces(rows):
    x, y = _data(rows)
    peers = _scipy(on_numpy, x, y, START)
    yield "curve_fit", lambda: jaxlsq.curve_fit(on_jax, x, y, START)[0], peers

    def residuals(p, x, y):
        return on_jax(x, *p) - y

    def theirs():
        return scipy.optimize.least_squares(lambda p: on_numpy(x, *p) - y, START, method="lm").x

    start = np.array(START)
    yield (
        "least_squares",
        lambda: jaxlsq.least_squares(residuals, start, args=(x, y)).params,
        {"least_squares": theirs},
    )

    def ours(y):
        return jaxlsq.fit(on_jax, x, y, START).values

    def peer(y):
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(lambda p, y: residuals(p, x, y), solver, start, y).value

    yield "Inside jit", _jitted(ours, y), {"optimistix": _jitted(peer, y)}
    ours_slope, peer_slope = (jax.grad(lambda y, f=f: f(y)[1]) for f in (ours, peer))
    yield "grad of a fit", _jitted(ours_slope, y), {"optimistix": _jitted(peer_slope, y)}


def _jitted(function, y):
    compiled = jax.jit(function)

    def call():
        with jax.enable_x64(True):
            return compiled(y)

    return call


def _many_peaks(count, rows=4001):
    def spectrum(x, heights, centers, widths):
        return (heights / (1 + ((x[:, None] - centers) / widths) ** 2)).sum(axis=1)

    x, truth = np.linspace(-1, count, rows), np.array([[2.0] * count, range(count), [0.2] * count])
    y = spectrum(x, *truth) + 0.05 * np.random.default_rng(2).normal(size=rows)
    start = truth + 0.05
    peers = _scipy(lambda x, *p: spectrum(x, *np.reshape(p, (3, -1))), x, y, start.ravel())
    name = f"{3 * count} parameters, {rows:,} rows"
    return Job(name, lambda: jaxlsq.fit(spectrum, x, y, list(start)).values, peers, 2, 5)


def _batches(fits, target):
    x, y = _data(97, fits)
    peers = {
        "curve_fit loop": lambda: [_scipy(on_numpy, x, one, START)["curve_fit"]() for one in y]
    }
    name = f"fit_many, {fits:,} waves of 97 rows"
    yield Job(name, lambda: jaxlsq.fit_many(on_jax, x, y, START).values, peers, target, 4)
    model = models.polynomial(2)
    peers = {"polyfit, all at once": lambda: np.polyfit(x, y.T, 2, cov=True)[0].T[:, ::-1]}
    name = f"fit_many, {fits:,} parabolas over one x of 97 rows"
    yield Job(name, lambda: jaxlsq.fit_many(model, x, y).values, peers, target)

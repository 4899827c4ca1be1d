"""Two Gaussians on an exponential, as a plain function with a start 10% off."""

import functools
import importlib.util
import json
import logging
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jaxlsq
from benchmarks.harness import Job

TRUTH = np.array([3, 3, 0.5, 2, 6, 0.8, 1.5, 0.3])
START = TRUTH * 1.1


def spectrum_with(exp):
    def spectrum(x, a1, c1, w1, a2, c2, w2, b, k):
        peaks = a1 * exp(-0.5 * ((x - c1) / w1) ** 2) + a2 * exp(-0.5 * ((x - c2) / w2) ** 2)
        return peaks + b * exp(-k * x)

    return spectrum


on_numpy, on_jax = spectrum_with(np.exp), spectrum_with(jnp.exp)


def jobs():
    for rows, target in ((128, 2), (10_000, 2), (1_000_000, 10)):
        yield from _jobs_of_size(rows, target)
    for rows in (128, 1_000_000):
        peers = {"optimistix": lambda rows=rows: _in_new_process("optimistix", rows)}
        ours = lambda rows=rows: _in_new_process("jaxlsq", rows)  # noqa: E731
        yield Job(
            f"first call, 8 parameters, {rows:,} points", ours, peers, 1, 5, timed_by_job=True
        )


def data(rows):
    x = np.linspace(0, 10, rows)
    return x, on_numpy(x, *TRUTH) + 0.05 * np.random.default_rng(0).normal(size=rows)


def _jobs_of_size(rows, target):
    x, y = data(rows)
    name = f"fit, 8 parameters, {rows:,} points"
    ours = lambda: jaxlsq.fit(on_jax, x, y, START).values  # noqa: E731
    peers = {"curve_fit": lambda: scipy.optimize.curve_fit(on_numpy, x, y, START)[0]}
    floor = _evaluations(x, y)
    if rows < 1_000_000:
        yield Job(name, ours, peers, target, 5, floor=floor)
        return
    if importlib.util.find_spec("nlsq"):  # it needs Python 3.12
        peers["nlsq"] = _nlsq(x, y)
    yield Job(name, ours, peers, target, 5, floor=floor)
    solve = _optimistix()
    yield Job(name, ours, {"optimistix": lambda: solve(x, y)}, 5, 5)


def _evaluations(x, y):
    """The model alone, compiled, once for each pass that the fit makes over all the rows."""

    @functools.cache  # not before the fit's first call has been timed
    def points():
        return np.linspace(START, TRUTH, int(jaxlsq.fit(on_jax, x, y, START).steps) + 1)

    @jax.jit
    def costs(points, x, y):
        return jax.lax.map(lambda p: jnp.sum((on_jax(x, *p) - y) ** 2), points)

    with jax.enable_x64(True):
        held = jnp.asarray(x), jnp.asarray(y)
    return jax.enable_x64(True)(lambda: costs(points(), *held))


def _nlsq(x, y):
    before = jax.config.jax_enable_x64
    import nlsq

    logging.disable(logging.WARNING)  # it logs every step
    fitter = nlsq.CurveFit()
    jax.config.update("jax_enable_x64", before)  # importing it changes the setting

    def solve():
        with jax.enable_x64(True):
            found, _ = fitter.curve_fit(on_jax, x, y, START)
        return found

    return solve


def _optimistix():
    import optimistix

    @jax.jit
    def compiled(x, y):
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(lambda p, _: on_jax(x, *p) - y, solver, START).value

    def solve(x, y):
        with jax.enable_x64(True):
            return np.asarray(compiled(x, y))

    return solve


def _in_new_process(library, rows):
    command = [sys.executable, "-m", "benchmarks.nonlinear", library, str(rows)]
    return tuple(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


def _first_call(library, rows):
    """Imports are left out of the time for both; tracing and compiling are in it."""
    x, y = data(rows)
    fit = jaxlsq.fit
    solve = (
        _optimistix() if library == "optimistix" else lambda x, y: fit(on_jax, x, y, START).values
    )
    jax.devices()
    began = time.perf_counter()
    return solve(x, y).tolist(), time.perf_counter() - began


if __name__ == "__main__":
    print(json.dumps(_first_call(sys.argv[1], int(sys.argv[2]))))

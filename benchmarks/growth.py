"""How time and memory grow with the data: each job at its usual size, and at ten times that."""

import time

import numpy as np

import jaxlsq
from benchmarks import nonlinear, scale
from benchmarks.harness import duration, row, watch_memory


def table():
    yield row("Job", "Size", "Time", "Memory", "Ten times the size", "Its memory", "Limit")
    yield row("---", *["--:"] * 6)
    jobs = {
        "linear(), 8 columns": (_linear(8), 2_000_000, 200),
        "linear(), 32 columns": (_linear(32), 1_000_000, 200),
        "linear(), 256 columns": (_linear(256), 100_000, 200),
        "polynomial(10)": (_polynomial, 5_000_000, 200),
        "8 nonlinear parameters": (_spectrum, 1_000_000, 200),
        "fit_many, 64 points each": (_batch, 100_000, 500),
        "fit_stream, 8 columns": (_stream, 100_000_000, 1000),
    }
    for name, (make, size, limit) in jobs.items():
        (fit := make(size))()
        (usual, few), (longer, more) = _measured(fit), _measured(make(10 * size))
        verdict = f"{limit} MB" + " **missed**" * (max(few, more) > limit)
        yield row(name, f"{size:,}", usual, f"{few:.0f} MB", longer, f"{more:.0f} MB", verdict)


def _measured(fit):
    """Memory is the growth beyond the input and the result."""
    growth, began = watch_memory(), time.perf_counter()
    result = fit()
    seconds = time.perf_counter() - began
    assert np.all(result.converged)
    kept = sum(field.nbytes for field in result.estimate if field is not None)
    return duration(seconds), max(growth() - kept, 0) / 1e6


def _rows(count, columns):
    random = np.random.default_rng(0)
    x = random.random((count, columns))
    return x, x.sum(axis=1) + random.random(count)


def _linear(columns):
    def make(count):
        x, y = _rows(count, columns)
        return lambda: jaxlsq.fit(jaxlsq.models.linear(), x, y)

    return make


def _polynomial(count):
    x, y = _rows(count, 1)
    return lambda: jaxlsq.fit(jaxlsq.models.polynomial(10), x[:, 0], y)


def _spectrum(count):
    x, y = nonlinear.data(count)
    return lambda: jaxlsq.fit(nonlinear.on_jax, x, y, nonlinear.START)


def _batch(count):
    y, start, _ = scale.peaks(count)
    return lambda: jaxlsq.fit_many(scale.on_jax, scale.X, y, start)


def _stream(count):
    """One chunk over and over, so that making the data takes no time."""
    chunk = _rows(250_000, 8)
    return lambda: jaxlsq.fit_stream(jaxlsq.models.linear(), lambda: [chunk] * (count // 250_000))

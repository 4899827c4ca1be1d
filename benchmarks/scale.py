"""Many fits at once, and a global fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize
import scipy.sparse

import jaxlsq
from benchmarks.harness import Job

FITS, X = 32_768, np.linspace(-4, 4, 64)


def peak_with(exp):
    return lambda x, a, c, w, b: a * exp(-0.5 * ((x - c) / w) ** 2) + b


on_numpy, on_jax = peak_with(np.exp), peak_with(jnp.exp)


def jobs():
    yield from _peak_jobs()
    yield _cubic_job()
    yield _global_job()


def peaks(count):
    random = np.random.default_rng(0)
    truth = random.uniform([1, -1, 0.6, 0.5], [3, 1, 1.2, 1], (count, 4))
    y = on_numpy(X, *truth.T[:, :, None]) + 0.05 * random.normal(size=(count, len(X)))
    return y, truth * random.uniform(0.85, 1.15, truth.shape), truth


def _peak_jobs():
    y, start, truth = peaks(FITS)

    def ours(y=y):
        return jaxlsq.fit_many(on_jax, X, y, start).values

    def loop():
        return [
            scipy.optimize.curve_fit(on_numpy, X, *one)[0] for one in zip(y, start, strict=True)
        ]

    name = f"fit_many, {FITS:,} Gaussians of 64 points"
    yield Job(name, ours, {"curve_fit loop": loop}, 50, 5)
    peers = {"optimistix, vmap": FITS, "optimistix, lax.map": 64}
    yield Job(
        name,
        ours,
        {n: with_optimistix(on_jax, X, y, start, size) for n, size in peers.items()},
        8,
        5,
    )

    # One in 200 is noise alone, and as many have a narrow peak far from their start.
    hard, untouched = y.copy(), np.arange(FITS) % 100 != 0
    hard[::200] = np.random.default_rng(1).normal(size=hard[::200].shape)
    hard[100::200] += on_numpy(X, 2, 3, 0.2, 0.7) - on_numpy(X, *truth[100::200].T[:, :, None])
    clean = {"the clean batch": lambda: ours()[untouched]}
    yield Job(f"{name}, 1% hard or hopeless", lambda: ours(hard)[untouched], clean, 1 / 1.5, 14)


def with_optimistix(model, x, y, start, batch_size, tolerance=1e-8):
    solver = optimistix.LevenbergMarquardt(rtol=tolerance, atol=tolerance)

    def one(pair):
        found = optimistix.least_squares(lambda p, y: model(x, *p) - y, solver, *pair, throw=False)
        return found.value

    compiled = jax.jit(lambda *pair: jax.lax.map(one, pair, batch_size=batch_size))

    def solve():
        with jax.enable_x64(y.dtype == np.float64):
            return np.asarray(compiled(start, y))

    return solve


def _cubic_job():
    random = np.random.default_rng(0)
    x = random.uniform(0, 5, (100_000, 50))
    y = x**3 - x + random.normal(size=x.shape)
    model = jaxlsq.models.polynomial(3)
    peers = {"polyfit loop": lambda: [np.polyfit(*one, 3)[::-1] for one in zip(x, y, strict=True)]}
    name = "fit_many, 100,000 cubics of 50 points, each with its own x"
    return Job(name, lambda: jaxlsq.fit_many(model, x, y).values, peers, 80, 9)


def _global_job(sets=200):
    random, x = np.random.default_rng(0), np.linspace(0, 5, 64)
    a, c = random.uniform(1, 3, (2, sets, 1))
    y = a * np.exp(-0.8 * x) + c + 0.02 * random.normal(size=(sets, len(x)))

    def decay(x, a, k, c):
        return a * jnp.exp(-k * x) + c

    def ours():
        return jaxlsq.fit_many(decay, x, y, [2, 1, 2], shared=("k",)).values

    def residuals(p):
        a, c = p[1:].reshape(sets, 2).T[:, :, None]
        return (a * np.exp(-p[0] * x) + c - y).ravel()

    own = scipy.sparse.kron(scipy.sparse.eye(sets), np.ones((len(x), 2)))
    sparsity = scipy.sparse.hstack([np.ones((y.size, 1)), own]).tocsr()

    def peer():
        p = scipy.optimize.least_squares(residuals, [1] + [2] * 2 * sets, jac_sparsity=sparsity).x
        return np.insert(p[1:].reshape(sets, 2), 1, p[0], axis=1)

    name = f"fit_many, {sets} decays of 64 points that share a rate"
    return Job(name, ours, {"least_squares, sparse": peer}, 20, 5)

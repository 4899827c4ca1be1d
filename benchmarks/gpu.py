"""Jobs sized for a GPU, with the data on it. On a CPU they shrink, which only checks them."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlsq
from benchmarks import scale
from benchmarks.harness import Job


def jobs():
    shrink = 1000 if jax.default_backend() == "cpu" else 1
    yield _spot_job(2_000_000 // shrink)
    yield from _linear_jobs(100_000_000 // shrink)


def _spot_job(count):
    def spot(x, height, row, column, width, offset):
        squares = (x[:, 0] - row) ** 2 + (x[:, 1] - column) ** 2
        return height * jnp.exp(-squares / (2 * width**2)) + offset

    keys, x = jax.random.split(jax.random.key(0), 3), np.float32(list(np.ndindex(5, 5)))
    truth = jnp.array([500, 2, 2, 1, 10]) * jax.random.uniform(
        keys[0], (count, 5), "float32", 0.9, 1.1
    )
    y = jax.vmap(lambda p: spot(x, *p))(truth) + 3 * jax.random.normal(keys[1], (count, 25))
    start = truth * jax.random.uniform(keys[2], truth.shape, "float32", 0.9, 1.1)
    peers = {"optimistix": scale.with_optimistix(spot, x, y, start, min(count, 250_000), 1e-4)}
    name = f"fit_many, {count:,} spots of 5 x 5, float32"
    return Job(
        name, lambda: jaxlsq.fit_many(spot, x, y, start, dtype="float32").values, peers, 2, 3
    )


def _linear_jobs(rows):
    model = jaxlsq.models.linear(intercept=False)

    def job(rows, peers, target, digits):
        with jax.enable_x64(True):
            x = jax.random.normal(jax.random.key(0), (rows, 16))
            y = x @ jnp.arange(16.0) + jax.random.normal(jax.random.key(1), (rows,))
        peers = {name: jax.enable_x64(True)(lambda p=peer: p(x, y)) for name, peer in peers.items()}
        name = f"fit, linear(), {rows:,} x 16"
        return Job(name, lambda: jaxlsq.fit(model, x, y).values, peers, target, digits)

    # The columns are independent and of unit variance, so one pass gives a rough answer.
    yield job(rows, {"reading it once": jax.jit(lambda x, y: y @ x / len(y))}, 1 / 4, 1)
    # Its SVD needs several copies of the matrix.
    yield job(rows // 10, {"jax": lambda x, y: jnp.linalg.lstsq(x, y)[0]}, 2, 10)

"""One of two processes that fit rows split between them: `python -m tests.two_processes ...`."""

import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxlsq

X = np.linspace(0, 5, 4000)
Y = 3 * np.exp(-0.7 * X) + 1 + 0.05 * np.random.default_rng(0).normal(size=len(X))
Y[[5, 3000]] = np.nan


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


def answers(x, y):
    fits = [
        jaxlsq.fit(jaxlsq.models.polynomial(3), x, y),
        jaxlsq.fit(decay, x, y, [2, 1, 1], loss="huber"),
    ]
    assert all("std. error" in fit.summary() for fit in fits)
    return [[*fit.values, *fit.errors, int(fit.n_dropped)] for fit in fits]


def main(address, rank, dies):
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=20,
    )
    rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
    x, y = (jax.make_array_from_process_local_data(rows, np.split(a, 2)[rank]) for a in (X, Y))
    os.write(1, json.dumps(answers(x, y)).encode() + b"\n")  # in one piece: the pipe is shared
    if rank == 1 and dies:
        os._exit(1)
    answers(x, y)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "dies")

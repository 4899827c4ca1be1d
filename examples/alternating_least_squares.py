"""Completing a matrix of low rank: each factor in turn is a batch of small linear fits."""

import jax
import numpy as np

import jaxlsq

random = np.random.default_rng(0)
truth = random.normal(size=(40, 3)) @ random.normal(size=(3, 40))
hidden = random.random(truth.shape) < 0.4
seen = np.where(hidden, np.nan, truth + random.normal(0, 0.05, truth.shape))


@jax.jit
def other_factor(factor, matrix):
    """One fit for each row of the matrix, which leaves out the entries that are NaN."""
    model = jaxlsq.models.linear(intercept=False)
    return jax.vmap(lambda row: jaxlsq.fit(model, factor, row, ridge=0.01).params["coef"])(matrix)


right = np.linalg.svd(np.nan_to_num(seen)).Vh[:3].T
for sweep in range(1, 9):
    left = other_factor(right, seen)
    right = other_factor(left, seen.T)
    error = np.sqrt(np.mean((np.asarray(left) @ np.asarray(right).T - truth)[hidden] ** 2))
    print(f"sweep {sweep}: RMSE {error:.4f} on the hidden entries")

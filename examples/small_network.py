"""A parameter may be any pytree: here the layers of a network, trained by Adam."""

import warnings

import jax.numpy as jnp
import numpy as np
import optax

import jaxlsq


def network(x, layers):
    values = x[:, None]
    for weights, bias in layers[:-1]:
        values = jnp.tanh(values @ weights + bias)
    weights, bias = layers[-1]
    return values @ weights + bias


random = np.random.default_rng(0)
x = np.linspace(-2, 2, 200)
y = np.sin(3 * x) + random.normal(0, 0.05, 200)
layers = [(random.normal(size=shape), random.normal(size=shape[1])) for shape in ((1, 16), (16, 1))]

# A network has more weights than it needs, and only its predictions matter.
warnings.filterwarnings("ignore", "The data cannot determine", jaxlsq.FitWarning)

# With both an optimiser and max_steps, the steps are a budget, and using it up is no failure.
fit = jaxlsq.fit(
    network,
    x,
    y,
    {"layers": layers},
    optimizer=optax.adam(0.03),
    max_steps=2000,
    precondition=False,
)
print(f"cost {fit.history[0]:.4g} at the start and {fit.history[-1]:.4g} after {fit.steps} steps")
print(f"RMSE {fit.rmse:.4f}; the noise is 0.05")

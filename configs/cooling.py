"""The model of nonlinear.toml."""

import jax.numpy as jnp


def cooling(x, amplitude, rate, ambient):
    return amplitude * jnp.exp(-rate * x) + ambient

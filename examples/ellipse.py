"""Gauss's problem in the plane: an orbit from noisy positions along part of it."""

import jax.numpy as jnp
import numpy as np

import jaxlsq

random = np.random.default_rng(0)
angle = np.linspace(0, 4, 40)
radius = 2.77 * (1 - 0.3**2) / (1 + 0.3 * np.cos(angle - 1.0))
points = (radius * np.array([np.cos(angle), np.sin(angle)])).T + random.normal(0, 0.01, (40, 2))


def misses(p, points):
    """From a point of an ellipse, the distances to its foci add up to the major axis."""
    direction = jnp.array([jnp.cos(p["perihelion"]), jnp.sin(p["perihelion"])])
    empty_focus = -2 * p["semi_major"] * p["eccentricity"] * direction
    distances = jnp.linalg.norm(points, axis=1) + jnp.linalg.norm(points - empty_focus, axis=1)
    return distances / 2 - p["semi_major"]


start = {"semi_major": 2.0, "eccentricity": 0.1, "perihelion": 0.5}
fit = jaxlsq.least_squares(misses, start, args=(points,))
print(fit)

period, error = fit.derive("semi_major ** 1.5")
print(f"\nperiod {period:.3f} +/- {error:.3f} years")

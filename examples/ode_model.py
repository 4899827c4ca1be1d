"""The rates of an epidemic, by differentiating through the steps that solve its equations."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlsq


def infected(days, contact, recovery):
    def slope(state):
        infections = contact * state[0] * state[1]
        return jnp.array([-infections, infections - recovery * state[1]])

    def runge_kutta(state, h):
        a = slope(state)
        b = slope(state + h / 2 * a)
        c = slope(state + h / 2 * b)
        state = state + h / 6 * (a + 2 * b + 2 * c + slope(state + h * c))
        return state, state[1]

    return jax.lax.scan(runge_kutta, jnp.array([0.99, 0.01]), jnp.diff(days, prepend=0.0))[1]


days = np.arange(1.0, 61.0)
share = np.array(infected(days, 0.4, 0.125), float) + np.random.default_rng(0).normal(0, 0.005, 60)

fit = jaxlsq.fit(infected, days, share, {"contact": 0.3, "recovery": 0.2})
print(fit)

reproduction, error = fit.derive("contact / recovery")
print(f"\nR0 {reproduction:.2f} +/- {error:.2f}")

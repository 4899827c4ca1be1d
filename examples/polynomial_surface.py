"""A quadratic surface over two predictors, and where it peaks."""

import jax.numpy as jnp
import numpy as np

import jaxlsq

random = np.random.default_rng(0)
temperature, pressure = random.uniform(300, 400, 100), random.uniform(1, 5, 100)
u, v = (temperature - 360) / 50, (pressure - 2.5) / 2
output = 90 - 12 * u**2 - 8 * v**2 + 5 * u * v + random.normal(0, 0.5, 100)

x = {"temperature": temperature, "pressure": pressure}
fit = jaxlsq.fit(jaxlsq.models.polynomial(2), x, output)
print(fit)  # c1_1 multiplies temperature * pressure


def summit(p):
    curvature = jnp.array([[2 * p["c2_0"], p["c1_1"]], [p["c1_1"], 2 * p["c0_2"]]])
    return jnp.linalg.solve(curvature, -jnp.array([p["c1_0"], p["c0_1"]]))


peak, errors = fit.derive(summit)
print(f"\npeak at {peak[0]:.1f} +/- {errors[0]:.1f} K, {peak[1]:.2f} +/- {errors[1]:.2f} bar")

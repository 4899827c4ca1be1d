"""A fit can be differentiated, so the ridge strength can descend on the validation error."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlsq

random = np.random.default_rng(0)
x = random.normal(size=(240, 30))
y = x @ random.normal(0, 0.3, 30) + random.normal(size=240)


@jax.jit
@jax.value_and_grad
def validation_error(log_ridge):
    fit = jaxlsq.fit(jaxlsq.models.linear(), x[:40], y[:40], ridge=jnp.exp(log_ridge))
    return jnp.mean((fit.predict(x[40:]) - y[40:]) ** 2)


log_ridge, errors = 0.0, []
for step in range(31):
    error, slope = validation_error(log_ridge)
    if step % 5 == 0:
        print(f"step {step:2}: ridge {np.exp(log_ridge):7.3f}, validation error {error:.4f}")
    errors.append(error)
    log_ridge -= float(slope)

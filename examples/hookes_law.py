"""A spring's stiffness, with its error, from lengths measured under known loads."""

import numpy as np

import jaxlsq

force = np.arange(1.0, 13.0)  # N
length = 0.15 + force / 40 + np.random.default_rng(0).normal(0, 0.002, 12)  # m

fit = jaxlsq.fit("rest + compliance * x", force, length, sigma=0.002)
print(fit)

stiffness, error = fit.derive("1 / compliance")
low, high = fit.interval(15.0)
print(f"\nstiffness {stiffness:.2f} +/- {error:.2f} N/m")
print(f"length at 15 N: {low:.4f} to {high:.4f} m (95%)")

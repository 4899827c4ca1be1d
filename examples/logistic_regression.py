"""Pass or fail against hours of study. The model gives the log-odds."""

import numpy as np

import jaxlsq

random = np.random.default_rng(0)
hours = random.uniform(0, 6, 300)
passed = random.random(300) < 1 / (1 + np.exp(4 - 1.5 * hours))

fit = jaxlsq.fit("passed ~ hours", {"hours": hours, "passed": passed}, loss="logistic")
print(fit)

even, error = fit.derive("-Intercept / hours")
print(f"\neven odds after {even:.2f} +/- {error:.2f} hours")
print(f"chance after 4 hours: {fit.predict({'hours': 4}):.0%}")

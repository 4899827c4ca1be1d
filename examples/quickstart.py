"""One model, fitted in closed form and by gradient descent, each checked against the other."""

import numpy as np

import jaxlsq


def line(x, intercept, slope):
    return intercept + slope * x


x = np.linspace(0, 10, 50)
y = 2.0 + 0.5 * x + np.random.default_rng(0).normal(0, 0.3, 50)

fit = jaxlsq.fit(line, x, y)
print(fit, end="\n\n")

check = jaxlsq.compare(line, x, y, methods=["qr", "gradient"])
print(check)

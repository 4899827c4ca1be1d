"""Recursive least squares with forgetting follows a gain that drifts."""

import numpy as np

import jaxlsq

random = np.random.default_rng(0)
gain = np.linspace(1, 2, 2000)
x = random.uniform(-1, 1, 2000)
y = 0.5 + gain * x + random.normal(0, 0.05, 2000)

line = "offset + gain * x"
_, forgetful = jaxlsq.Recursive(line, forgetting=0.98).track(x, y)
_, plain = jaxlsq.Recursive(line).track(x, y)

print(" row   true  forgetting 0.98  no forgetting")
for row in range(399, 2000, 400):
    print(f"{row + 1:4} {gain[row]:6.3f} {forgetful['gain'][row]:16.3f} {plain['gain'][row]:14.3f}")

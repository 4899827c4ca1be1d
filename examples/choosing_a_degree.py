"""Training error always falls with the degree; held-out error shows where to stop."""

import numpy as np

import jaxlsq

year = np.arange(1981.0, 2021.0)
t = (year - 2000) / 20
level = 10 + t - 2 * t**3 + np.random.default_rng(1).normal(0, 0.2, len(year))

models = {degree: jaxlsq.models.polynomial(degree) for degree in range(1, 11)}
selection = jaxlsq.select(models, year, level)
print(selection)  # selection.plot() draws the two curves

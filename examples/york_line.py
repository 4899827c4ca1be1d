"""A line with errors in both variables: Pearson's points (1901) with York's weights (1966)."""

import numpy as np

import jaxlsq

x = np.array([0.0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4])
y = np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5])
x_weights = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1])
y_weights = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500])

line = "intercept + slope * x"
fit = jaxlsq.fit(line, x, y, sigma=y_weights**-0.5, x_sigma=x_weights**-0.5)
print(fit)

ordinary = jaxlsq.fit(line, x, y, sigma=y_weights**-0.5)
print(f"\nignoring the errors in x gives the slope {ordinary.params['slope']:.4f}")

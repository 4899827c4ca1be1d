"""Taking logarithms makes an exponential a line, but it also magnifies the noise in the tail."""

import numpy as np

import jaxlsq

t = np.linspace(0, 5, 60)
signal = 10 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.15, len(t))

direct = jaxlsq.fit("amplitude * exp(-rate * x)", t, signal, {"amplitude": 5, "rate": 1})

line = "log_amplitude - rate * x"
logarithm = np.log(np.where(signal > 0, signal, np.nan))
naive = jaxlsq.fit(line, t, logarithm)
# The error of log(y) is that of y divided by y.
weighted = jaxlsq.fit(line, t, logarithm, weights=signal**2)

print("true rate 0.7")
for name, fit in {"direct": direct, "logarithms": naive, "weighted logarithms": weighted}.items():
    print(f"{name:20} {fit.params['rate']:.4f} +/- {fit.stderr['rate']:.4f}")

"""Steering a beam with a response matrix. Its weakest directions ask for huge corrections."""

import numpy as np

import jaxlsq

random = np.random.default_rng(0)
monitors, magnets = np.linspace(0, 1, 40), np.linspace(0, 1, 16)
response = np.exp(-(((monitors[:, None] - magnets) / 0.25) ** 2))
orbit = response @ random.normal(size=16) + random.normal(0, 0.01, 40)

directions = np.linalg.svd(response, full_matrices=False).Vh.T
left, largest = {}, {}
print("directions  orbit left (rms)  largest setting")
for kept in (4, 8, 16):
    # Least squares within the strongest directions is the truncated-SVD solution.
    basis = directions[:, :kept]
    result = jaxlsq.lstsq(response @ basis, -orbit)
    left[kept], largest[kept] = np.sqrt(result.rss / 40), np.abs(basis @ result.solution).max()
    print(f"{kept:10} {left[kept]:17.4f} {largest[kept]:16.3g}")

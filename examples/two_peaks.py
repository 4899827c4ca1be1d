"""Two overlapping peaks that share the instrument's width. Only their places get a start."""

import jax.numpy as jnp
import numpy as np

import jaxlsq


def spectrum(x, height1, center1, height2, center2, width, background):
    def peak(center):
        return jnp.exp(-0.5 * ((x - center) / width) ** 2)

    return height1 * peak(center1) + height2 * peak(center2) + background


wavelength = np.linspace(588, 590.6, 200)  # nm
lines = [h * np.exp(-0.5 * ((wavelength - c) / 0.2) ** 2) for h, c in ((80, 589.0), (40, 589.6))]
intensity = sum(lines) + 5 + np.random.default_rng(0).normal(0, 1.5, 200)

start = {"center1": 588.9, "center2": 589.7}
fit = jaxlsq.fit(spectrum, wavelength, intensity, start, bounds={"width": (0, None)})
print(fit)

splitting, error = fit.derive("center2 - center1")
print(f"\nsplitting {splitting:.4f} +/- {error:.4f} nm")

"""How closely two answers to one problem can be expected to match.

Rounding leaves an error of known size in the residuals, and the triangle says how far that moves
each parameter. An answer agrees with the reference if every parameter is within that distance, or
shares half of the precision's digits with it.
"""

from typing import NamedTuple

import numpy as np

from jaxlsq.inference.estimate import Estimate


class Judge(NamedTuple):
    values: np.ndarray  # of the reference
    allowed: np.ndarray  # the difference in each of them
    flat: float  # the largest whitened gradient that counts as zero
    size: float  # of y and of the model's terms

    @staticmethod
    def at(reference: Estimate, to_user: np.ndarray, exact: bool) -> "Judge":
        """`exact` says that the reference is a closed form, and so owes nothing to a tolerance."""
        eps = float(np.finfo(reference.theta.dtype).eps)
        values, floor = np.asarray(reference.values), float(reference.floor)
        allowed = 4 * eps**0.5 * np.abs(values)
        if reference.unit_root is None:
            return Judge(values, allowed, np.inf, 1.0)
        residual = np.sqrt(abs(reference.cost))
        share = eps ** (0.7 if exact else 0.55) + 10 * eps * np.nan_to_num(reference.condition)
        noise = share * residual + 20 * floor
        reach = np.linalg.norm(to_user @ reference.unit_root, axis=1)
        flat = max(10 * noise, eps**0.4 * residual)
        return Judge(values, np.maximum(allowed, noise * reach), flat, floor / eps or 1.0)

    @property
    def digits_required(self) -> float:
        return self.digits(self.values + self.allowed)

    def differing(self, values: np.ndarray) -> np.ndarray:
        return ~(np.abs(values - self.values) <= self.allowed)

    def is_flat(self, slope: float) -> bool:
        return slope <= self.flat

    def digits(self, values: np.ndarray) -> float:
        """The fewest shared by any parameter, leaving aside those that are zero to rounding."""
        counted = np.abs(self.values) > self.allowed
        errors = np.abs(values - self.values)[counted] / np.abs(self.values)[counted]
        worst = np.nan_to_num(np.max(errors, initial=0), nan=1)
        return float(-np.log10(np.clip(worst, np.finfo(self.values.dtype).eps, 1))) + 0.0

    def distances(self, path: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.linalg.norm(path - self.values, axis=1) / (np.linalg.norm(self.values) or 1)


def whitened_slope(estimate: Estimate, gradient: np.ndarray) -> float:
    """The length of the residuals that a step along this gradient could still explain."""
    with np.errstate(over="ignore", invalid="ignore"):
        whitened = gradient if estimate.unit_root is None else gradient @ estimate.unit_root
        return float(np.linalg.norm(whitened)) / 2

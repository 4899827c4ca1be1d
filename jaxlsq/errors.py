"""The exceptions and warnings that jaxlsq raises."""

from typing import Any


class InputError(ValueError):
    """An argument cannot be used; the message names it and the remedy."""


class FitError(RuntimeError):
    """A fit did not converge. `fit` holds the point where it stopped."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class FitWarning(UserWarning):
    """A fit converged, but part of its answer cannot be taken at face value."""

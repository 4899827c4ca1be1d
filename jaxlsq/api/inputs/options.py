"""The settings of a fit, and the checks that need no data."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlsq.api.inputs.values import choices
from jaxlsq.errors import InputError
from jaxlsq.problem.losses import LOSSES, Robust

CLOSED_FORMS = ("normal", "qr", "svd")
METHODS = ("auto", *CLOSED_FORMS, "gradient", "trust_region")
DESCENT_ONLY = ("optimizer", "precondition", "batch_size", "epochs")
_LARGEST_COUNT = 10**8  # the cost at every step is kept
_NOISE = ("y_covariance", "ar1", "x_sigma", "sigma", "weights")
_CONFLICTS = [("y_covariance", other) for other in _NOISE[1:]] + [("ar1", "x_sigma")]


class Options(NamedTuple):
    """See `fit` for the meaning of each."""

    method: str = "auto"
    sigma: Any = None
    weights: Any = None
    y_covariance: Any = None
    ar1: Any = None
    x_sigma: Any = None
    noise_scale: str | None = None
    loss: Any = "squared"
    loss_scale: Any = None
    ridge: Any = None
    bounds: Any = None
    fixed: Any = None
    optimizer: Any = None
    precondition: bool | str | None = None
    batch_size: int | None = None
    epochs: int | None = None
    seed: int = 0
    max_steps: int | None = None
    tolerance: float | None = None
    refine: bool = True
    dtype: Any = None
    device: Any = None
    check: bool = True

    @staticmethod
    def of(**settings: Any) -> "Options":
        for name in settings:
            if name not in Options._fields:
                raise InputError(f"There is no option {name!r}. {choices(name, Options._fields)}")
        return Options(**settings).checked()

    @property
    def descends(self) -> bool:
        if self.method != "auto":
            return self.method == "gradient"
        return callable(self.loss) or any(getattr(self, name) is not None for name in DESCENT_ONLY)

    @property
    def has_budget(self) -> bool:
        """Whether using up the steps is what the caller asked for, and so no failure."""
        return self.epochs is not None or None not in (self.optimizer, self.max_steps)

    def checked(self) -> "Options":
        _one_of("method", self.method, METHODS)
        if self.noise_scale is not None:
            _one_of("noise_scale", self.noise_scale, ("known", "estimated"))
        self._check_loss()
        self._check_noise()
        self._check_descent()
        for name in ("max_steps", "batch_size", "epochs"):
            value = getattr(self, name)
            if value is None:
                continue
            if not (isinstance(value, numbers.Integral) and 0 < int(value) <= _LARGEST_COUNT):
                raise InputError(
                    f"{name} must be a whole number from 1 to {_LARGEST_COUNT:,}, not {value!r}."
                )
        for name in ("tolerance", "loss_scale", "ridge"):
            _check_size(name, getattr(self, name), zero_allowed=name == "ridge")
        return self

    def _check_loss(self) -> None:
        if not callable(self.loss):
            _one_of("loss", self.loss, tuple(LOSSES))
        elif not self.descends:
            raise InputError(f'A loss function needs method="gradient", not {self.method!r}.')
        loss = None if callable(self.loss) else LOSSES[self.loss]
        if self.loss_scale is not None and not isinstance(loss, Robust):
            raise InputError('loss_scale applies only to a robust loss, such as loss="huber".')
        if self.sigma is not None and loss is not None and loss.fixes_noise:
            raise InputError(
                f"loss={self.loss!r} sets the noise itself. Drop sigma, or use weights."
            )
        if self.method in CLOSED_FORMS and (self.loss != "squared" or self.bounds):
            cause = "bounds" if self.bounds else f"loss={self.loss!r}"
            raise InputError(
                f'There is no closed form with {cause}. Use method="auto", not {self.method!r}.'
            )

    @property
    def is_correlated(self) -> bool:
        return self.y_covariance is not None or not (self.ar1 is None or self.ar1 is False)

    def _check_noise(self) -> None:
        if self.x_sigma is None and not self.is_correlated:
            return
        given = [
            name
            for name in _NOISE
            if getattr(self, name) is not None and getattr(self, name) is not False
        ]
        for pair in _CONFLICTS:
            if set(pair) <= set(given):
                raise InputError(f"{pair[0]} and {pair[1]} conflict: pass only one of them.")
        if self.loss != "squared":
            raise InputError(f'{given[0]} conflicts with any loss but "squared".')
        if self.x_sigma is not None and self.method in CLOSED_FORMS:
            raise InputError(
                f'There is no closed form with x_sigma. Use method="auto", not {self.method!r}.'
            )
        if self.is_correlated and self.batch_size is not None:
            raise InputError(
                f"{given[0]} conflicts with batch_size: correlated rows cannot be split."
            )
        rho = self.ar1
        estimated = rho is None or rho is True or isinstance(rho, jax.core.Tracer)
        if not estimated and (isinstance(rho, str) or np.ndim(rho) or not -1 < rho < 1):
            raise InputError(
                f"ar1 must be a number between -1 and 1, or True to estimate it, not {rho!r}."
            )

    def _check_descent(self) -> None:
        if not self.descends:
            for name in DESCENT_ONLY:
                if getattr(self, name) is not None:
                    raise InputError(
                        f'{name} applies only to method="gradient", not {self.method!r}.'
                    )
            return
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise InputError("optimizer must be an optax optimiser, such as optax.adam(0.01).")
        if self.precondition not in (None, True, False, "whiten", "scale"):
            raise InputError('precondition must be True, False, "whiten" or "scale".')
        if None not in (self.epochs, self.max_steps):
            raise InputError("Pass epochs or max_steps, not both.")


def _one_of(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. {choices(value, allowed)}")


def _check_size(name: str, value: Any, zero_allowed: bool) -> None:
    if value is None or isinstance(value, jax.core.Tracer):
        return
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not (is_number and (0 < value < float("inf") or (zero_allowed and value == 0))):
        raise InputError(f"{name} must be a positive number, not {value!r}.")

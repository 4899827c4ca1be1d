"""Losses, as transforms of rows that solvers never see.

Every cost is scaled to match a squared residual near the optimum. A loss gives only its cost and
the curvature to assume for it; slopes come from autodiff.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsq.problem.trace import Program


class Loss:
    """The squared residual. `weight` multiplies residuals; `setting` is the loss's own data."""

    name = "squared"
    fixes_noise = False  # a likelihood has no noise scale left to estimate

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        return ((y - prediction) * weight) ** 2

    def curvature(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        """A positive stand-in for half the cost's second derivative in the prediction."""
        return weight**2

    def response(self, prediction: Array) -> Array:
        """The prediction on the scale of y."""
        return prediction

    def slope(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        """Minus half the cost's derivative in the prediction."""
        return -0.5 * jax.grad(lambda at: self.cost(at, y, weight, setting).sum())(prediction)

    def bend(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        """Half the cost's true second derivative in the prediction."""
        return -jax.grad(lambda at: self.slope(at, y, weight, setting).sum())(prediction)


@dataclasses.dataclass(frozen=True)
class Robust(Loss):
    """`rho(z)` of the squared residual z, in units of the scale times the tuning constant."""

    name: str = dataclasses.field()
    rho: Callable[[Array], Array]
    tuning: float  # gives 95% efficiency on normal noise

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        unit = self.tuning * setting
        return unit**2 * self.rho(((y - prediction) * weight / unit) ** 2)

    def curvature(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        # Newton's curvature converges fastest; a share of the reweighting one keeps it positive.
        z = ((y - prediction) * weight / (self.tuning * setting)) ** 2
        reweighted = weight**2 * jax.grad(lambda at: self.rho(at).sum())(z)
        return jnp.maximum(self.bend(prediction, y, weight, setting), 0.1 * reweighted)


class Poisson(Loss):
    """The deviance of counts; the model gives their mean."""

    name = "poisson"
    fixes_noise = True

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        counted = y > 0
        excess = jnp.where(counted, prediction / jnp.where(counted, y, 1), 1)
        deviance = jnp.where(counted, y * (excess - 1 - jnp.log(excess)), prediction)
        return 2 * weight**2 * jnp.where(prediction < 0, jnp.inf, deviance)

    def curvature(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        return weight**2 / jnp.where(prediction > 0, prediction, jnp.inf)


class Logistic(Loss):
    """The deviance of outcomes between 0 and 1; the model gives their log-odds."""

    name = "logistic"
    fixes_noise = True

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        # Unlike abs and maximum, where takes both terms from one side of zero, as derivatives need.
        sure = jnp.where(prediction < 0, -prediction, prediction)
        wrong = jnp.where(prediction < 0, y, 1 - y)
        surprise = jnp.log1p(jnp.exp(-sure)) + wrong * sure
        return 2 * weight**2 * (surprise - _entropy(jax.lax.stop_gradient(y)))

    def curvature(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        return weight**2 * jax.nn.sigmoid(prediction) * jax.nn.sigmoid(-prediction)

    def response(self, prediction: Array) -> Array:
        return jax.nn.sigmoid(prediction)


@dataclasses.dataclass(frozen=True)
class Custom(Loss):
    """A user's `loss(prediction, y)`, traced on one row; `setting` holds its constants."""

    program: Program
    name = "custom"

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        rows = jax.vmap(lambda *row: self.program(setting, *row))(prediction, y)
        share = rows.reshape(rows.shape + (1,) * (y.ndim - 1)) * (len(y) / y.size)
        return weight**2 * share


@dataclasses.dataclass(frozen=True)
class Sandwiched(Loss):
    """A loss whose rows reduce to one layer of its sandwich covariance."""

    loss: Loss
    filling: bool  # the squared slopes; otherwise the Hessian on either side of them

    def cost(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        return self.loss.cost(prediction, y, weight, setting)

    def curvature(self, prediction: Array, y: Array, weight: Array, setting: Any) -> Array:
        if self.filling:
            return self.slope(prediction, y, weight, setting) ** 2
        return jnp.maximum(self.bend(prediction, y, weight, setting), 0)


def _entropy(share: Array) -> Array:
    """Outcomes that are all 0 or 1 have none, and are spared the logarithms."""
    entr, binary = jax.scipy.special.entr, jnp.sum(share * (1 - share)) == 0
    return jax.lax.cond(binary, jnp.zeros_like, lambda p: entr(p) + entr(1 - p), share)


def _huber(z: Array) -> Array:
    return jnp.where(z <= 1, z, 2 * jnp.sqrt(jnp.where(z <= 1, 1, z)) - 1)


def _bisquare(z: Array) -> Array:
    inside = jnp.minimum(z, 1)
    return inside * (1 - inside + inside**2 / 3)


SQUARED = Loss()
# The bisquare whose scale estimate survives half the rows being wrong.
HIGH_BREAKDOWN = Robust("s", _bisquare, 1.547645)
LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (
        SQUARED,
        Robust("huber", _huber, 1.345),
        Robust("soft_l1", lambda z: 2 * z / (jnp.sqrt(1 + z) + 1), 1.287),
        Robust("cauchy", jnp.log1p, 2.385),
        Robust("arctan", jnp.arctan, 2.571),
        Robust("tukey", _bisquare, 4.685),
        Robust("mm", _bisquare, 4.685061),
        Poisson(),
        Logistic(),
    )
}

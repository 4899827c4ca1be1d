"""`intercept + x @ coef`, fitted about the centre of the data."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import combined
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.models.base import Binding, Context, Model, as_matrix, count_variables
from jaxlsq.problem.block import namespace
from jaxlsq.problem.fingerprint import ByValue


@dataclasses.dataclass(frozen=True)
class Centred(ByValue):
    def domain(self, x: Any) -> Any:
        sample = as_matrix(x, namespace(x))
        # The mean about a data value, so that a constant column centres to exactly zero.
        return sample[0] + (sample - sample[0]).sum(axis=0) / sample.shape[0]

    def matrix(self, domain: Array) -> Twofold:
        size = len(domain)
        shift = jnp.pad(domain[None], ((0, size), (1, 0)))
        return twofold.exact(jnp.eye(size + 1, dtype=domain.dtype) - shift)


@dataclasses.dataclass(frozen=True)
class Linear(Model):
    intercept: bool = True
    prefix: str = ""

    def bind(self, context: Context) -> Binding:
        intercept, coef = self.prefix + "intercept", self.prefix + "coef"
        outputs = context.outputs if context.outputs != (1,) else ()
        shapes: dict[str, Any] = {intercept: outputs} if self.intercept else {}
        shapes[coef] = (count_variables(context.x, self), *outputs)
        centres = self.intercept and context.conditioned and not outputs

        def function(x: Any, params: dict[str, Any], domain: Any) -> Array:
            matrix = as_matrix(x) - domain if centres else as_matrix(x)
            product = combined(matrix, jnp.asarray(params[coef]))
            return params[intercept] + product if self.intercept else product

        basis = Centred() if centres else None
        return Binding(shapes, function, basis, (intercept,), smooth=True, centred=self.intercept)

    def __str__(self) -> str:
        return "linear()" if self.intercept else "linear(intercept=False)"


def linear(intercept: bool = True, *, prefix: str = "") -> Linear:
    """`intercept + x @ coef`, for a vector, a matrix or a table x."""
    return Linear(bool(intercept), prefix)

"""`least_squares`: any residual function over any pytree, as a model whose y is zero."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.fitting import fit_with
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.reading import traced_once
from jaxlsq.api.inputs.values import Given
from jaxlsq.api.results.result import Fit
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import working_precision
from jaxlsq.models.base import Binding, Context, Model

_BARE = "params"


@dataclasses.dataclass(frozen=True)
class Residuals(Model):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    names: tuple[str, ...] | None  # None where the parameters are one pytree that is not a dict

    def bind(self, context: Context) -> Binding:
        def function(x: Any, params: dict[str, Any], domain: Any) -> Any:
            return -self.flat(params)

        return Binding(dict.fromkeys(self.names or [_BARE]), function)

    def flat(self, params: dict[str, Any]) -> Any:
        args = jax.tree.map(_on_device, self.args)
        result = self.function(params if self.names else params[_BARE], *args)
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(result)])

    def __str__(self) -> str:
        return getattr(self.function, "__name__", "residuals")


def least_squares(
    residuals: Callable[..., Any], start: Any, *, args: Any = (), **options: Any
) -> Fit:
    """Minimise the sum of squares of `residuals(params, *args)`, which may return any pytree.

    `params` has the structure of `start`, and so do the fit's `params` and `stderr`. The options
    are those of `fit`. Where `start` is not a dict, `bounds` is one pair, `(lower, upper)`.
    """
    if start is None:
        raise InputError("least_squares needs a start, which gives the parameters their structure.")
    bare = not (isinstance(start, Mapping) and all(isinstance(name, str) for name in start))
    if bare and options.get("bounds") is not None:
        options["bounds"] = {_BARE: options["bounds"]}
    settings = Options.of(**options)
    given = Given({_BARE: start} if bare else start, settings.fixed)
    values = given.start | given.fixed
    args = args if isinstance(args, tuple) else (args,)
    model = Residuals(residuals, args, None if bare else tuple(values))
    with working_precision(settings.dtype) as dtype:
        specs = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), dtype), values)
        shape, kind = traced_once(model, model.flat, specs)
    result = fit_with(model, None, np.zeros(shape, kind), given.start, settings)
    description = dataclasses.replace(result.description, bare=bare)
    return dataclasses.replace(result, description=description)


def _on_device(leaf: Any) -> Any:
    """Float data joins the trace in the working precision; anything else is left as it is."""
    if isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.kind == "f":
        return jnp.asarray(leaf.copy() if isinstance(leaf, np.ndarray) else leaf).astype(float)
    return leaf

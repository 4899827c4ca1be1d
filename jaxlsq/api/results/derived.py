"""Functions of the parameters, with their errors by autodiff."""

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.inputs.values import choices
from jaxlsq.api.results.leading import for_each_fit
from jaxlsq.api.results.prediction import require_covariance
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import is_traced
from jaxlsq.inference.propagation import derived_error
from jaxlsq.models.expression import parse
from jaxlsq.problem.derivatives import value_and_jacobian
from jaxlsq.problem.trace import fresh_jaxpr, trace

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit


class Derived(NamedTuple):
    value: Any
    stderr: Any


def derive(fit: "Fit", function: Any) -> Derived:
    require_covariance(fit)
    size, entries = len(fit.labels), fit.layout.free
    with fit.precision() as dtype:
        spec = jax.ShapeDtypeStruct((size,), dtype)
        of_values = _of_values(fit, function, spec)
        structure = []

        def flat(values: Any) -> Any:
            result = jax.tree.map(jnp.asarray, of_values(values))
            structure.append(jax.tree.map(lambda leaf: np.empty(leaf.shape, bool), result))
            joined = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(result)])
            if joined.dtype.kind == "c":
                raise InputError("derive needs real values. Return .real and .imag, or abs().")
            return joined.astype(dtype)

        program, constants, _, _ = trace(flat, spec, role="function given to derive")
        values, gradients = _with_gradients(program, constants, fit.values.reshape(-1, size))
        if not is_traced():
            values, gradients = np.asarray(values), np.asarray(gradients)
        gradients = gradients.swapaxes(1, 2)[:, entries].reshape(*fit.shape, len(entries), -1)
        errors = for_each_fit(derived_error, fit, gradients)

    def unflattened(vector: Any) -> Any:
        leaves, tree = jax.tree.flatten(structure[-1])
        ends = np.cumsum([leaf.size for leaf in leaves])
        return tree.unflatten(
            vector[..., end - leaf.size : end].reshape(fit.shape + leaf.shape).copy()[()]
            for leaf, end in zip(leaves, ends, strict=True)
        )

    return Derived(unflattened(values), unflattened(errors))


def _gradients(program: Any, constants: Any, values: Any) -> tuple[Any, Any]:
    def one(values: Any) -> tuple[Any, Any]:
        value, columns = value_and_jacobian(
            lambda at: program(constants, at), values, reverse=program.prefers_reverse(True)
        )
        return value, columns.T

    return jax.vmap(one)(values)


_with_gradients = jax.jit(_gradients, static_argnums=0)


def _of_values(fit: "Fit", function: Any, spec: Any) -> Callable[[Any], Any]:
    """An expression, a function of some parameters by name, or a function of `params`."""
    if isinstance(function, str):
        used, evaluate = parse(function)
        for name in set(used) - {*fit.names, "pi"}:
            raise _no_parameter(fit, name)
        return lambda values: evaluate({"pi": math.pi, **fit.by_name(values)})
    if not callable(function):
        raise InputError('derive takes a function, such as lambda p: 1 / p["rate"], or a string.')
    arguments = inspect.signature(function).parameters.values()
    needed = [a.name for a in arguments if a.default is a.empty and a.kind != a.VAR_KEYWORD]
    names = fit.names if any(a.kind == a.VAR_KEYWORD for a in arguments) else needed

    def by_keyword(values: Any) -> Any:
        params = fit.by_name(values)
        return function(**{name: params[name] for name in names})

    def whole(values: Any) -> Any:
        params = fit.by_name(values)
        try:
            return function(params)
        except KeyError as error:
            raise _no_parameter(fit, error.args[0]) from error

    unknown = [name for name in needed if name not in fit.names]
    if fit.description.bare or (len(names) == 1 and unknown):
        return whole
    if unknown:
        raise _no_parameter(fit, unknown[0])
    if len(names) == 1:
        try:  # in `lambda c: c["a"]`, c is the dict even if a parameter has that name
            fresh_jaxpr(by_keyword, spec)
        except (TypeError, IndexError) as error:
            return by_keyword if isinstance(error, jax.errors.JAXTypeError) else whole
    return by_keyword


def _no_parameter(fit: "Fit", name: Any) -> InputError:
    return InputError(f"There is no parameter {name!r}. {choices(name, fit.names)}")

"""Walking and comparing jaxprs: the ground that every reading of a model stands on."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

Rule = Callable[[JaxprEqn, list[Any]], Sequence[Any]]

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}

# Primitives that move or copy their operands' elements and do no arithmetic.
REARRANGING = {
    *("broadcast_in_dim", "concatenate", "copy", "copy_p", "expand_dims", "pad", "reshape"),
    *("rev", "slice", "split", "squeeze", "stack", "tile", "transpose", "unstack"),
}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "lt_to", "le_to", "eq_to"}
TRANSCENDENTAL = {
    *("exp", "exp2", "expm1", "log1p", "logistic", "erf", "erfc", "erf_inv", "lgamma", "digamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "bessel_i0e", "bessel_i1e"),
}


def opened(jaxpr: Any) -> tuple[Jaxpr, Sequence[Any]]:
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def is_own(eqn: JaxprEqn, names: Collection[str] = ("_jaxlsq_fence", "_jaxlsq_wave")) -> bool:
    """Whether this calls one of the library's kernels, which stand for single primitives."""
    return eqn.primitive.name == "jit" and eqn.params["name"] in names


def called(eqn: JaxprEqn) -> Any:
    """The jaxpr that this equation merely calls, if it is a call."""
    if eqn.primitive.name not in _CALLS or is_own(eqn):
        return None
    return eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]


def walk(
    closed: Any, args: Sequence[Any], lift: Callable[[Any], Any], rule: Rule, inline: bool = True
) -> list[Any]:
    """Run a jaxpr on stand-in values: `lift` makes one from a constant, `rule` does an equation."""
    jaxpr, constants = opened(closed)
    values = dict(zip(jaxpr.constvars, map(lift, constants), strict=True))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return lift(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return values[atom]

    for eqn in jaxpr.eqns:
        operands = [read(atom) for atom in eqn.invars]
        body = called(eqn) if inline else None
        results = rule(eqn, operands) if body is None else walk(body, operands, lift, rule)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Do an equation in the ordinary way."""
    result = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def reinterpret(function: Callable[..., Any], rule: Rule, *args: Any) -> Any:
    """`function(*args)` with each of its equations done by `rule`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    results = walk(closed, jax.tree.leaves(args), lambda constant: constant, rule)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def narrowed(closed: Any) -> Any:
    """A jaxpr that was traced with 64-bit types, for a caller who has them turned off."""
    canonical = jax.dtypes.canonicalize_dtype

    def parameter(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr):
            return narrowed(value)
        if isinstance(value, Jaxpr):
            return opened(narrowed(value))[0]
        if type(value) is tuple:
            return tuple(map(parameter, value))
        return canonical(value) if isinstance(value, np.dtype) else value

    def rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        params = {name: parameter(value) for name, value in eqn.params.items()}
        return bind(eqn.replace(params=params), operands)

    inputs = [var.aval for var in opened(closed)[0].invars]
    specs = [aval.update(dtype=canonical(aval.dtype, True)) for aval in inputs]  # type: ignore[attr-defined]
    return jax.make_jaxpr(lambda *args: walk(closed, args, in_callers_precision, rule))(*specs)


def in_callers_precision(value: Any) -> Any:
    """A copy, since JAX ties an array that it has seen to the precision of that moment."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return np.array(value, jax.dtypes.canonicalize_dtype(value.dtype))


def primitives(jaxpr: Jaxpr) -> Iterator[str]:
    """The primitives that differentiation meets: a custom rule hides those beneath it."""
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        if not eqn.primitive.name.startswith("custom_"):
            for inner in jaxprs_in_params(eqn.params):
                yield from primitives(inner)


def structure(closed: Any) -> Hashable:
    """A key that is equal for two jaxprs only if they compute the same thing."""
    jaxpr, constants = opened(closed)
    numbers: dict[Any, int] = {}

    def atom(var: Any) -> Hashable:
        if isinstance(var, Literal):
            return _value_key(np.asarray(var.val))
        return numbers.setdefault(var, len(numbers)), str(var.aval)

    inputs = tuple(map(atom, [*jaxpr.constvars, *jaxpr.invars]))
    equations = tuple(
        (eqn.primitive, tuple(map(atom, [*eqn.invars, *eqn.outvars])), _parameters_key(eqn))
        for eqn in jaxpr.eqns
    )
    return inputs, equations, tuple(map(atom, jaxpr.outvars)), _value_key(tuple(constants))


def _parameters_key(eqn: JaxprEqn) -> Hashable:
    if eqn.primitive.name == "custom_jvp_call":
        # The rule is a fresh closure at every trace, so compare the jaxpr that it gives.
        body, _ = opened(called(eqn))
        count = len(body.invars) - eqn.params["num_consts"]
        rule, constants, _ = eqn.params["jvp_jaxpr_fun"].call_wrapped(*[False] * count)
        return structure(called(eqn)), str(rule), _value_key(tuple(constants))
    return tuple((name, _value_key(value)) for name, value in eqn.params.items())


def _value_key(value: Any) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return structure(value)
    if isinstance(value, tuple | list):
        return tuple(map(_value_key, value))
    if isinstance(value, jax.core.Tracer):
        return object()
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype.str, array.shape, array.tobytes()
    return value if isinstance(value, Hashable) else object()

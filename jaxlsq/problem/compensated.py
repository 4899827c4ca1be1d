"""Running any JAX function in twice the working precision.

Sums, products, quotients and whole powers carry their rounding errors along. Anything else is
evaluated as usual, which is no worse than having stored its result as data.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxlsq.linalg import twofold
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.problem.jaxprs import REARRANGING, bind, is_own, walk

_ARITHMETIC: dict[str, Callable[..., Twofold]] = {
    "add": twofold.add,
    "add_any": twofold.add,
    "sub": twofold.subtract,
    "mul": twofold.multiply,
    "div": twofold.divide,
    "neg": twofold.negative,
    "square": lambda a: twofold.multiply(a, a),
}
_CARRIED = REARRANGING | {
    "select_n",
    "gather",
    "dynamic_slice",
    "convert_element_type",
    "optimization_barrier",
}


def compensated(function: Callable[..., Any], argument: Twofold) -> Any:
    """`function(argument)`, with a `Twofold` in place of each array that it returns."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(argument.high)
    results = walk(closed, [argument], lambda constant: constant, _rule)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(_promoted, results))


def _rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    name = eqn.primitive.name
    dtypes = {getattr(atom.aval, "dtype", None) for atom in [*eqn.invars, *eqn.outvars]}
    inexact = [kind for kind in dtypes if kind is not None and jnp.issubdtype(kind, jnp.inexact)]
    uniform = len(inexact) == 1 and inexact[0] in (jnp.float32, jnp.float64)
    if uniform and len(dtypes) == 1:
        if name in _ARITHMETIC:
            return [_ARITHMETIC[name](*map(_promoted, operands))]
        if name == "integer_pow":
            return [twofold.power(_promoted(operands[0]), eqn.params["y"])]
        if name == "reduce_sum":
            return [twofold.total(_promoted(operands[0]), eqn.params["axes"])]
        if name == "dot_general":
            left, right = map(_promoted, operands)
            return [_dot(left, right, eqn.params["dimension_numbers"])]
    carries_error = any(isinstance(operand, Twofold) for operand in operands)
    carried = name in _CARRIED or is_own(eqn, ["_jaxlsq_fence"])
    if uniform and carries_error and carried and eqn.outvars[0].aval.dtype in inexact:  # type: ignore[attr-defined]
        pairs = [_promoted(a) if _is_float(a) else (a, a) for a in operands]
        highs, lows = (bind(eqn, side) for side in zip(*pairs, strict=True))
        return list(map(Twofold, highs, lows))
    return bind(eqn, [_rounded(operand) for operand in operands])


def _dot(a: Twofold, b: Twofold, dimensions: Any) -> Twofold:
    (a_summed, b_summed), (a_batch, b_batch) = dimensions

    def arranged(pair: Twofold, batch: Any, summed: Any, before: int, after: int) -> Twofold:
        """Axes as (batch, a's own, b's own, summed), of length one where they are the other's."""
        own = [axis for axis in range(pair.high.ndim) if axis not in (*batch, *summed)]
        at, end = len(batch), len(batch) + before + len(own)
        new = [*range(at, at + before), *range(end, end + after)]
        order = (*batch, *own, *summed)
        return Twofold(*(lax.expand_dims(part.transpose(order), new) for part in pair))

    a_own = a.high.ndim - len(a_batch) - len(a_summed)
    b_own = b.high.ndim - len(b_batch) - len(b_summed)
    product = twofold.multiply(
        arranged(a, a_batch, a_summed, 0, b_own), arranged(b, b_batch, b_summed, a_own, 0)
    )
    return twofold.total(product, range(len(a_batch) + a_own + b_own, product.high.ndim))


def _is_float(value: Any) -> bool:
    return isinstance(value, Twofold) or bool(jnp.issubdtype(value.dtype, jnp.floating))


def _promoted(value: Any) -> Twofold:
    if isinstance(value, Twofold):
        return value
    if not isinstance(value, jax.core.Tracer):
        # XLA regroups sums of constants, which would cancel the very error being measured.
        value = lax.optimization_barrier(jnp.asarray(value))
    return twofold.exact(value)


def _rounded(value: Any) -> Any:
    if not isinstance(value, Twofold):
        return value
    return jnp.where(jnp.isfinite(value.low), twofold.rounded(value), value.high)

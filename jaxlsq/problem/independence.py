"""Whether each row of a model's output depends on that row of x alone.

The model is traced with a symbolic row count, so the rows' axis can be told from every other.
Whatever is not shown to keep rows apart counts as coupling them.
"""

import math
from typing import Any

from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxlsq.problem.jaxprs import COMPARISONS, TRANSCENDENTAL, called, opened

# These cannot mix rows without changing the length of their axis.
_SAFE = {
    *COMPARISONS,
    *TRANSCENDENTAL,
    *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "pow"),
    *("integer_pow", "square", "sqrt", "rsqrt", "cbrt", "log", "log2", "atan2", "floor", "ceil"),
    *("round", "clamp", "select_n", "and", "or", "not", "xor", "is_finite", "nextafter", "real"),
    *("imag", "conj", "complex", "igamma", "igammac", "polygamma", "zeta", "stop_gradient"),
    *("convert_element_type", "bitcast_convert_type", "shift_left", "shift_right_logical"),
    *("shift_right_arithmetic", "copy", "copy_p", "device_put", "broadcast_in_dim", "squeeze"),
    *("transpose", "concatenate", "stack", "unstack", "split", "slice", "tile", "dynamic_slice"),
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"),
    *("argmax", "argmin", "one_minus_square"),
}
_ALONG_AN_AXIS = {
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), "axis"),
    **dict.fromkeys(("iota", "sort"), "dimension"),
}


def rows_are_independent(closed: Any, rows: Any) -> bool:
    """`rows` is the symbolic length that the jaxpr was traced with."""
    jaxpr, _ = opened(closed)
    return all(_keeps_rows_apart(eqn, rows) for eqn in jaxpr.eqns)


def _keeps_rows_apart(eqn: JaxprEqn, rows: Any) -> bool:
    name, params = eqn.primitive.name, eqn.params
    before, after = ([_row_axes(atom) for atom in side] for side in (eqn.invars, eqn.outvars))
    shapes = [_shape(atom) for atom in [*eqn.invars, *eqn.outvars]]
    for shape, axes in zip(shapes, before + after, strict=True):
        if len(axes) > 1 or any(shape[axis] != rows for axis in axes):
            return False
    if name == "dim_as_value":
        return False
    if called(eqn) is not None or name in ("scan", "while", "cond"):
        inner = jaxprs_in_params(params)
        return params.get("length") != rows and all(rows_are_independent(j, rows) for j in inner)
    if not any(before + after):
        return True
    if not all(after):
        return False
    (axis,) = after[0]
    if name in _ALONG_AN_AXIS:
        return params[_ALONG_AN_AXIS[name]] != axis
    if name == "rev":
        return axis not in params["dimensions"]
    if name == "pad":
        return not any(params["padding_config"][axis])
    if name == "reshape":
        leading = math.prod(shapes[0][: before[0][0]]) == math.prod(shapes[-1][:axis])
        return leading and params["dimensions"] is None
    if name == "dot_general":
        (left, right), _ = params["dimension_numbers"]
        return not {*before[0]} & {*left} and not {*before[1]} & {*right}
    if name == "gather":
        return not before[0] or (not before[1] and params["slice_sizes"][before[0][0]] == rows)
    return name in _SAFE


def _shape(atom: Any) -> tuple[Any, ...]:
    return getattr(atom.aval, "shape", ())


def _row_axes(atom: Any) -> list[int]:
    return [axis for axis, length in enumerate(_shape(atom)) if not isinstance(length, int)]

"""Which parameters enter a model linearly, read from its jaxpr.

A zero second derivative does not prove linearity (`floor`, `where`, `stop_gradient`), so each
primitive is taken as nonlinear unless it is listed here.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from jaxlsq.problem.jaxprs import REARRANGING, walk

# The parameters that a value depends on, as 1-tuples, and the pairs of them that multiply.
Terms = frozenset[tuple[int, ...]]

_CONSTANT: Terms = frozenset()
_ADDITIVE = REARRANGING | {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "reduce_window_sum", "fft"),
    *("real", "imag", "conj", "complex"),
}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
# Linear in the operands that the slice picks, whatever the others hold.
_LINEAR_OPERANDS = {
    "div": slice(0, 1),
    "select_n": slice(1, None),
    "gather": slice(0, 1),
    "dynamic_slice": slice(0, 1),
    "dynamic_update_slice": slice(0, 2),
    "scatter": slice(0, None, 2),
    "scatter-add": slice(0, None, 2),
    "triangular_solve": slice(1, 2),
}


def interactions(closed: Any, parameters: Sequence[int | None]) -> Terms:
    """The output's terms, given each input's parameter number (None for data and constants)."""
    inputs = [_CONSTANT if index is None else frozenset({(index,)}) for index in parameters]
    return _union(_walk(closed, inputs))


def linear_subset(terms: Terms, candidates: Iterable[int]) -> tuple[int, ...]:
    """A largest-first choice of parameters in which the model is jointly linear."""
    alone = [index for index in candidates if (index, index) not in terms]
    chosen: list[int] = []
    for index in sorted(alone, key=lambda i: sum((i, other) in terms for other in alone)):
        if not any((index, other) in terms for other in chosen):
            chosen.append(index)
    return tuple(sorted(chosen))


def _walk(closed: Any, inputs: Sequence[Terms]) -> list[Terms]:
    return walk(closed, inputs, lambda _: _CONSTANT, _rule)


def _rule(eqn: JaxprEqn, operands: list[Terms]) -> list[Terms]:
    name, everything = eqn.primitive.name, _union(operands)
    if name == "scan":
        return _scan(eqn, operands)
    if name in _ADDITIVE or _keeps_value(eqn):
        result = everything
    elif name in _PRODUCTS:
        result = everything | _pairs(*operands)
    elif name in _LINEAR_OPERANDS:
        others = list(operands)
        del others[_LINEAR_OPERANDS[name]]
        result = everything | _pairs(_union(others), everything)
    else:
        result = everything | _pairs(everything, everything)
    return [result] * len(eqn.outvars)


def _keeps_value(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name == "convert_element_type":
        return bool(jnp.issubdtype(eqn.params["new_dtype"], jnp.inexact))
    return eqn.primitive.name == "integer_pow" and eqn.params["y"] == 1


def _scan(eqn: JaxprEqn, operands: list[Terms]) -> list[Terms]:
    """Feed the carry back until it gathers no new term."""
    body = eqn.params["jaxpr"]
    inputs, outputs = _unstacked(eqn.invars, body.in_avals), _unstacked(eqn.outvars, body.out_avals)
    # Unstacked inputs are the constants, then the carry; unstacked outputs are the carry.
    links = list(zip(inputs[len(inputs) - len(outputs) :], outputs, strict=True))
    while True:
        results = _walk(body, operands)
        if all(results[o] <= operands[i] for i, o in links):
            return results
        for i, o in links:
            operands[i] |= results[o]


def _unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> list[int]:
    return [i for i, atom in enumerate(outer) if atom.aval.shape == inner[i].shape]


def _union(terms: Iterable[Terms]) -> Terms:
    return _CONSTANT.union(*terms)


def _pairs(a: Terms, b: Terms) -> Terms:
    left, right = ([term[0] for term in terms if len(term) == 1] for terms in (a, b))
    return frozenset(pair for i in left for j in right for pair in ((i, j), (j, i)))
